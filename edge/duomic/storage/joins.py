"""Finding a second file after the end of the first. FFmpeg ignores one, or decodes it as noise."""

import io
import re
from contextlib import suppress
from mmap import mmap

import av

_HEADER = re.compile(
    rb"(?:RIF[FX]|RF64|BW64|FORM)....(?:WAVE|AVI |AIF[FC])|riff\x2e\x91\xcf\x11|caff\0\x01\0\0|\.snd\0\0"
    rb"|ftyp(?:M4[ABV] |isom|mp4.|qt  |3gp.|dash)|\x1a\x45\xdf\xa3.{0,64}(?:webm|matroska)|OggS\0\x02"
    rb"|fLaC[\0\x80]\0\0\x22|wvpk...\0.\x04|\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    re.DOTALL,
)
_HEADERLESS = "aac,ac3,mp3,mpegts"
WINDOW_BYTES = 1 << 15
_FRAMES = 8  # that decode in a row, which other data does not do by chance


def follows(data: mmap, start: int, stop: int, *, codecs: set[str]) -> bool:
    """Whether `data[start:stop]` holds a file's header, or ends in bare frames of a codec not in `codecs`."""
    if _HEADER.search(data, start, stop):
        return True
    window, run = io.BytesIO(data[max(start, stop - WINDOW_BYTES) : stop]), 0
    with (
        suppress(av.FFmpegError, OSError),
        av.logging.Capture(),
        av.open(window, "r", options={"format_whitelist": _HEADERLESS}) as container,
    ):
        for stream in container.streams.audio[:1]:
            for packet in container.demux(stream):
                try:
                    run += bool(packet.decode())
                except av.FFmpegError:
                    run = 0
                if run == _FRAMES:
                    return stream.codec_context.name not in codecs
    return False
