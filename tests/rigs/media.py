"""Files as phones, cameras, browsers and killed recorders leave them."""

import io
import struct
from pathlib import Path

import av
import numpy as np
import soundfile

RATE = 48000


class _Pipe:
    def __init__(self, file):
        self.write = file.write


def _frame(sound, at, layout):
    frame = av.AudioFrame.from_ndarray(np.float32(sound[at : at + 1152]).flatten()[None], "flt", layout)
    frame.rate, frame.pts = RATE, at
    return frame


def encode(path, *tracks, codec, container=None, video=False, piped=False, default=None, **options):
    """Write (n, C) tracks at `RATE` with FFmpeg's muxers. `piped` keeps them from seeking back."""
    if codec == "mp3":  # PyAV's build of LAME fails with "output buffer too small"
        soundfile.write(path, tracks[0], RATE, bitrate_mode="CONSTANT", compression_level=0.4)
        return Path(path)
    with (
        Path(path).open("wb") as file,
        av.open(_Pipe(file) if piped else file, "w", container, options=options) as output,
    ):
        jobs = []
        if video:
            stream = output.add_stream("libvpx" if codec == "libopus" else "mpeg4", 5, width=32, height=32)
            jobs.append((stream, [av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1")) for _ in range(5)]))
        for number, sound in enumerate(tracks):
            layout = {1: "mono", 2: "stereo"}[sound.shape[1]]
            stream = output.add_stream(codec, RATE, layout=layout, bit_rate=96000 * sound.shape[1])
            if number == default:
                stream.disposition = av.stream.Disposition.default
            jobs.append((stream, [_frame(sound, at, layout) for at in range(0, len(sound), 1152)]))
        for stream, frames in jobs:
            for frame in (*frames, None):
                output.mux(stream.encode(frame))
    return Path(path)


def unfinished_wav(sound, container, coding, stated, endian="FILE"):
    """A WAV file whose header counts `stated` bytes of samples, and the sound that it holds."""
    soundfile.write(file := io.BytesIO(), sound, RATE, coding, endian, container)
    data, order = bytearray(file.getvalue()), ">" if endian == "BIG" else "<"
    at = data.index(b"data")
    if container == "RF64":
        struct.pack_into("<QQ", data, 20, at + stated, stated)
    elif container == "W64":
        struct.pack_into("<Q", data, at + 16, stated + 24)
    else:
        struct.pack_into(order + "I", data, 4, (at + stated) % 2**32)
        struct.pack_into(order + "I", data, at + 4, stated)
    return bytes(data), soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0]
