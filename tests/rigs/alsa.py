"""A sound card without hardware: card.c, loaded by the real libasound and driven by the real amixer."""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path

import numpy as np
import soxr

from rigs.broker import until

FAULTS = [None, "overrun", "busy", "unplugged", "errors", "overruns", "stall", "hang"]
FORMATS = {"U8": 1, "S16_LE": 2, "S24_LE": 6, "S32_LE": 10, "FLOAT_LE": 14, "S24_3LE": 32}
_SWITCH, _VOLUME, _CHOICE = 1, 2, 3
_STATE = np.dtype(
    [(name, "i8") for name in ("fault", "rate", "format", "channels", "paced", "loop", "version", "position")]
    + [("id", "S16")]
)
_CONTROL = np.dtype(
    [("name", "S44")]
    + [(name, "i4") for name in ("type", "count", "highest", "stuck")]
    + [(name, "i4", 2) for name in ("value", "scale")]
)

# The kernel drivers' controls: name -> (type, channels, highest value, value at the start).
# They start as the drivers leave them.
_WM8960 = {
    "Capture Volume": (_VOLUME, 2, 63, 39),
    "Capture Volume ZC Switch": (_SWITCH, 2, 1, 0),
    "Capture Switch": (_SWITCH, 2, 1, 0),
    "ADC PCM Capture Volume": (_VOLUME, 2, 255, 195),
    "ADC Polarity": (_CHOICE, 1, 3, 0),
    "ADC Data Output Select": (_CHOICE, 1, 3, 0),
    "ADC High Pass Filter Switch": (_SWITCH, 1, 1, 0),
    "ALC Function": (_CHOICE, 1, 3, 0),
    "Noise Gate Switch": (_SWITCH, 1, 1, 0),
    "Playback Volume": (_VOLUME, 2, 255, 255),
    "Speaker Playback Volume": (_VOLUME, 2, 127, 0),
    "Headphone Playback Volume": (_VOLUME, 2, 127, 0),
}
_AIC3104 = {
    "PGA Capture Volume": (_VOLUME, 2, 119, 32),
    "PGA Capture Switch": (_SWITCH, 2, 1, 1),
    "AGC Switch": (_SWITCH, 2, 1, 0),
    "ADC HPF Cut-off": (_CHOICE, 2, 3, 0),
    "PCM Playback Volume": (_VOLUME, 2, 127, 80),
    "HP DAC Playback Volume": (_VOLUME, 2, 118, 71),
    "Line DAC Playback Volume": (_VOLUME, 2, 118, 71),
}
# The drivers' dB scales: the lowest value and the step, in hundredths of a dB.
_SCALES = {
    "Capture Volume": (-1725, 75),
    "Playback Volume": (-12750, 50),
    "Speaker Playback Volume": (-12100, 100),
    "Headphone Playback Volume": (-12100, 100),
    "PCM Playback Volume": (-6350, 50),
    "HP DAC Playback Volume": (-5900, 50),
    "Line DAC Playback Volume": (-5900, 50),
}
for _side in ("Left", "Right"):
    _WM8960[f"{_side} Input Mixer Boost Switch"] = _WM8960[f"{_side} Output Mixer PCM Playback Switch"] = (
        _SWITCH, 1, 1, 0,
    )  # fmt: skip
    for _pin in (1, 2, 3):
        _WM8960[f"{_side} Boost Mixer {_side[0]}INPUT{_pin} Switch"] = (_SWITCH, 1, 1, _pin == 1)
        _WM8960[f"{_side} Input Boost Mixer {_side[0]}INPUT{_pin} Volume"] = (
            _VOLUME,
            1,
            7 - 4 * (_pin == 1),
            0,
        )
    for _pin in ("Line1L", "Line1R", "Mic2L", "Mic2R"):
        _AIC3104[f"{_side} PGA Mixer {_pin} Switch"] = (_SWITCH, 1, 1, _pin == f"Line1{_side[0]}")
_BOARDS = {
    None: ("USB", {"Mic Capture Volume": (_VOLUME, 2, 100, 50)}),
    "respeaker-v1": ("duomicv1", _WM8960),
    "respeaker-v2": ("duomicv2", _AIC3104),
    "wm8960": ("wm8960soundcard", _WM8960),
}


def encode(samples, sample_format="S16_LE"):
    if sample_format == "FLOAT_LE":
        return samples.astype("<f4").tobytes()
    bits = int(sample_format[1:].split("_")[0])
    full = 2 ** (bits - 1)
    words = np.clip(np.rint(samples.astype(float) * full), -full, full - 1).astype("<i4", order="C")
    if sample_format == "S24_LE":
        return (words & 0xFFFFFF).tobytes()  # the top byte is padding, and need not repeat the sign
    return words.view("u1").reshape(-1, 4)[:, : bits // 8].tobytes()


def _library():
    source = Path(__file__).with_name("card.c")
    built = Path.home() / f".cache/duomic-rigs/card-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}.so"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        scratch = built.with_suffix(f".{os.getpid()}")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-DPIC", "-o", scratch, source, "-lasound"], check=True
        )
        scratch.replace(built)
    return built


class Card:
    """Plays `samples`, (n, channels) at 16 kHz, to whoever captures from `device` with `env` set.

    Paced, it has a real ring that overruns. Unpaced, it runs as fast as it is read. Without `loop`, zeros
    follow the sound. With `board` it is a HAT at 48 kHz in 32 bits. It admits one reader at a time.
    """

    device = "card"

    def __init__(
        self, folder, samples, *, paced=True, loop=True, board=None, id=None, rate=None, format=None
    ):
        self.folder = Path(folder) / "card"
        self.folder.mkdir(parents=True)
        self.rate = rate or (48000 if board else 16000)
        self.format = format or ("S32_LE" if board else "S16_LE")
        self.id, controls = id or _BOARDS[board][0], _BOARDS[board][1]
        self._state = np.memmap(self.folder / "state", _STATE, "w+", shape=1)
        self._state[0] = (0, self.rate, FORMATS[self.format], samples.shape[1], paced, loop, 0, 0, self.id)
        self._controls = np.memmap(self.folder / "controls", _CONTROL, "w+", shape=len(controls))
        self._controls[:] = [
            (name, *facts[:3], 0, [facts[3]] * 2, _SCALES.get(name, (0, 0)))
            for name, facts in controls.items()
        ]
        self.play(samples)
        library = _library()
        arguments = "@args [ CARD DEV ]; @args.CARD.type string; @args.DEV.type integer"
        self.config = self.folder / "asound.conf"
        self.config.write_text(
            f'pcm_type.card.lib "{library}"\nctl_type.card.lib "{library}"\npcm.card.type card\n'
            f"pcm.hw {{ {arguments}; type card }}\nctl.hw {{ {arguments}; type card }}\n"
        )
        self.env = {"ALSA_CONFIG_PATH": str(self.config), "DUOMIC_CARD": str(self.folder)}
        self.env["LD_PRELOAD"] = str(library)

    def plug_in(self, monkeypatch):
        """Make it this process's card, as `env` does for a new one."""
        import alsaaudio

        for name in ("ALSA_CONFIG_PATH", "DUOMIC_CARD"):
            monkeypatch.setenv(name, self.env[name])
        ctypes.CDLL(alsaaudio.__file__).snd_config_update_free_global()
        # It is too late to preload, and libasound itself looks for cards in /dev/snd.
        present = lambda: self._state["fault"][0] != FAULTS.index("unplugged")  # noqa: E731
        monkeypatch.setattr(alsaaudio, "cards", lambda: [self.id] if present() else [])
        monkeypatch.setattr(alsaaudio, "card_indexes", lambda: [0] if present() else [])
        return self

    def play(self, samples):
        """Change the sound, from its start."""
        if self.rate != 16000:
            samples = soxr.resample(samples, 16000, self.rate)
        (self.folder / "next").write_bytes(encode(samples, self.format))
        (self.folder / "next").replace(self.folder / "sound")
        self._state["version"] += 1

    def add_playback(self, samples):
        """(n, 2) at 16 kHz, as long as the sound. Returns the FIFO that carries it, in step with capture."""
        (self.folder / "playback").write_bytes(encode(samples))
        os.mkfifo(self.folder / "reference")
        return self.folder / "reference"

    def pace(self, paced):
        """Through an overrun, which restarts the card's clock."""
        self.fault("stall")
        self._state["paced"] = paced
        self.fault("overrun")
        until(lambda: not self._state["fault"][0])

    @property
    def position(self):
        """Frames of the present sound that have been read, at the card's rate."""
        return int(self._state["position"][0])

    def fault(self, name):
        """One of FAULTS, until None. "overrun" happens once, "stall" stops the clock, "hang" blocks."""
        self._state["fault"] = FAULTS.index(name)

    def first_boot(self):
        """Run the real `alsactl init`, as udev does for a card with no saved state."""
        command = ["/usr/sbin/alsactl", "--no-ucm", "init"]
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True)
        assert "generic method" in done.stdout + done.stderr, done

    def control(self, name, value=None, *, stuck=False):
        """A mixer control's values, after setting them if `value` is given."""
        (row,) = np.flatnonzero(self._controls["name"] == name.encode())
        if value is not None:
            self._controls["value"][row], self._controls["stuck"][row] = value, stuck
        return self._controls["value"][row, : self._controls["count"][row]].tolist()
