"""The real daemon, fed a recording through libasound, and heard through a private broker."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware.pcm import alsa
from duomic.outputs.mqtt.clips import WIDTH, Clip
from duomic.storage import audio
from duomic.storage.files import making_folder, require_replaceable
from duomic.tools.progress import Report, unreported
from duomic.tools.sandbox import sandboxed_daemon

COMMAND = "demo"
MAX_SECONDS = 600
_PERIOD_SAMPLES = 1024
_LEAD_SAMPLES = 3 * RATE  # by which the feed may be ahead of the subscriber


@dataclass(frozen=True)
class Demo:
    before: np.ndarray  # (n, 2) microphones at 16 kHz
    after: np.ndarray  # (n,) voice as the subscriber received it, aligned
    messages: int
    utterances: list[tuple[float, float]]  # start and end, s


def save(source: Path, folder: Path, report: Report = unreported, *, force: bool = False) -> Demo:
    """Play `source` to the daemon, and write before.wav and after.wav in `folder`."""
    alsa()
    paths = folder / "before.wav", folder / "after.wav"
    for path in paths:
        require_replaceable(path, inputs=[source], writer=None if force else COMMAND)
    sound, _ = audio.read(source, RATE, max_seconds=MAX_SECONDS)
    with making_folder(folder):
        demo = play(
            sound[:, [0, min(1, sound.shape[1] - 1)]], report
        )  # as the daemon takes a card's channels
        for path, sound in zip(paths, (demo.before, demo.after), strict=True):
            audio.write(path, sound, RATE, subtype="PCM_16", command=COMMAND, force=force)
    return demo


def play(microphones: np.ndarray, report: Report = unreported) -> Demo:
    """Feed (n, 2) samples at 16 kHz to a daemon, as fast as it takes them."""
    padded = np.pad(microphones, ((0, 3 * RATE), (0, 0)))  # silence ends an utterance
    with sandboxed_daemon(
        {"mqtt.audio": "continuous", "capture.block_ms": 1000 * _PERIOD_SAMPLES // RATE}
    ) as daemon:
        fed = heard = 0  # samples
        while heard < len(padded) - RATE // 2:
            while fed + _PERIOD_SAMPLES <= min(len(padded), heard + _LEAD_SAMPLES):
                daemon.feed(padded[fed : fed + _PERIOD_SAMPLES])
                fed += _PERIOD_SAMPLES
            daemon.receive(0.05)
            for message in daemon.messages["voice"][-1:]:
                newest = Clip.from_wav(message.payload)
                heard = newest.sample + len(newest.pcm) // WIDTH
                report("cleaning", heard / len(padded))
    frames, utterances = (
        [Clip.from_wav(message.payload) for message in daemon.messages[name]]
        for name in ("voice", "utterance")
    )
    if frames[-1].sequence != len(frames) - 1:
        raise DuomicError("the machine is so busy that the daemon dropped late audio: try again")
    voice = np.frombuffer(b"".join(clip.pcm for clip in frames), "<i2")[-frames[0].sample :] / 32768
    end = len(microphones) / RATE
    spans = [(max(clip.sample / RATE, 0), min(clip.sample / RATE + clip.seconds, end)) for clip in utterances]
    return Demo(microphones, voice[: len(microphones)], len(frames), spans)
