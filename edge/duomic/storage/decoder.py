"""Decoding with FFmpeg, through PyAV. FFmpeg stops quietly at much that is wrong with a file, so this checks.

Import it only to open a file: the daemon must not load FFmpeg.
"""

import io
import logging
import mmap
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, cast

import av
import numpy as np

from duomic.errors import DuomicError
from duomic.storage import joins, wav

BLOCK_FRAMES = 1 << 15
TRUNCATED = "is truncated or damaged"
JOINED = "is several files joined end to end: give each by itself"

# Playlists and the like are left out: they would make FFmpeg open other files and URLs.
_DEMUXERS = "aac,ac3,aiff,amr,asf,au,avi,caf,flac,matroska,mov,mp3,mpegts,nistsphere,ogg,w64,wav,wv"
_COUNTS_SAMPLES = {"aiff", "au", "flac", "mp3", "wv"}  # in its header; other durations may include gaps
_STOPS_AT_STATED_END = {"aiff", "asf", "caf"}
_LOGGED_FAULTS = {  # FFmpeg reports these only in its log
    "duplicated MOOV": JOINED,
    "partial file|ended prematurely|CRC mismatch|first byte of an EBML|exceeds containing": TRUNCATED,
}
_MATROSKA_HEADER = re.compile(rb"\x1a\x45\xdf\xa3.{0,64}(?:webm|matroska)", re.DOTALL)
_HEAD_BYTES = 4096
_FULL_BAND = {"cutoff": "1", "filter_size": "128"}  # for Opus, which holds nothing above its original band

logging.getLogger("libav").addHandler(logging.NullHandler())
av.logging.set_level(av.logging.WARNING)
av.logging.set_skip_repeated(False)


class Decoder:
    """One sound track of an open file or pipe. Errors complete a sentence that starts with the file's name.

    A WAV stream of unknown length is decoded as it arrives, unless `seekable`. Any other pipe is first copied
    to a temporary file.
    """

    def __init__(self, file: io.BufferedReader, stack: ExitStack, *, seekable: bool) -> None:
        self.notes: list[str] = []
        self.live = False
        self._file: Any = file
        self._pending = b""  # samples that were read with a pipe's header
        self._unfinished: wav.Header | None = None
        head = file.read(_HEAD_BYTES)
        self._big_endian = head.startswith(b"RIFX")
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            header = wav.header(head)
            if header and header.length is None and not seekable:
                self.live, self._unfinished, self._pending = True, header, head[header.start :]
            else:
                self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                self._file.write(head)
                shutil.copyfileobj(file, self._file)
                self._file.flush()
        if not self.live:
            self._check_ends()
        self._open()
        stack.callback(lambda: self._container.close())
        codec = self._stream.codec_context
        self.rate: int = codec.sample_rate
        self.channels: int = codec.channels
        if (
            codec.name == "opus" and self._container.format.name == "ogg"
        ):  # is decoded at 48 kHz, whatever it was
            stated = int.from_bytes(codec.extradata[12:16], "little")
            self.rate = stated if stated in (8000, 12000, 16000, 24000) else self.rate
        self.seconds: float | None = self._duration()  # may be an estimate

    def _check_ends(self) -> None:
        self._size = os.fstat(self._file.fileno()).st_size
        if not self._size:
            raise DuomicError("is empty")
        with mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if header := wav.header(data):
                if fault := {"truncated": TRUNCATED, "joined": JOINED}.get(state := header.state(data)):
                    raise DuomicError(fault)
                self._unfinished = header if state == "unfinished" else None
                end = header.start + (header.length or 0)
                if header.length and joins.follows(data, end, end + joins.WINDOW_BYTES, codecs=set()):
                    raise DuomicError(JOINED)
            elif _MATROSKA_HEADER.match(data) and _MATROSKA_HEADER.search(data, 4):
                raise DuomicError(JOINED)
            elif data[:4] == b"OggS":
                page = data[data.rfind(b"OggS\0") :][: 1 << 16]  # the last: header, segment table, segments
                if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
                    raise DuomicError(TRUNCATED)
                if not page[5] & 4:
                    self.notes.append("has no end-of-stream mark, so its end may be missing")

    def _open(self) -> None:
        source: IO[bytes]
        if header := self._unfinished:
            source = io.BytesIO(wav.open_ended(header.format, magic=header.magic))
        else:  # unbuffered, so that FFmpeg calls no Python code, in which a signal's exception would be lost
            source = io.FileIO(self._file.fileno(), closefd=False)
            source.seek(0)
        try:
            with _watching_log():
                self._container: Any = av.open(source, "r", options={"format_whitelist": _DEMUXERS})
        except (av.FFmpegError, OSError) as error:
            raise DuomicError("is not a sound or video file that can be read, or is truncated") from error
        tracks = [each for each in self._container.streams.audio if each.codec_context]
        if not tracks:
            raise DuomicError("has no sound track that can be decoded")
        self._stream: Any = max(tracks, key=lambda each: av.stream.Disposition.default in each.disposition)
        for other in self._container.streams:
            if other.index != self._stream.index:
                other.discard = av.stream.Discard.all
        if len(tracks) > 1 and not self.notes:
            self.notes.append(
                f"has {len(tracks)} sound tracks: track {tracks.index(self._stream) + 1} is used"
            )

    def _duration(self) -> float | None:
        if self.live:
            return None
        if self._unfinished:
            return (self._size - self._unfinished.start) * 8 / (self._stream.codec_context.bit_rate or np.inf)
        if self._stream.duration:
            return float(self._stream.duration * self._stream.time_base)
        return self._container.duration and self._container.duration / av.time_base

    def rewind(self) -> None:
        self._container.close()
        self._open()

    def blocks(self) -> Iterator[np.ndarray]:
        """float32 (n, channels): `BLOCK_FRAMES` or a little more at a time, or what a live pipe has sent."""
        frames, fifo, ended = self._frames(), av.AudioFifo(), False
        convert = av.AudioResampler("flt", rate=self.rate, options=_FULL_BAND)
        while not ended:
            with _watching_log():
                for frame in frames:
                    frame.pts = None
                    try:
                        fifo.write(frame)
                    except ValueError as error:  # the rate, channels or sample format changed
                        raise DuomicError(JOINED) from error
                    if self.live or fifo.samples >= BLOCK_FRAMES:
                        break
            ended = not fifo.samples  # then `read` gives None, which flushes the resampler
            for converted in convert.resample(fifo.read()):
                samples = np.frombuffer(
                    cast(bytes, converted.planes[0]), np.float32, converted.samples * self.channels
                )
                yield samples.reshape(-1, self.channels).copy()

    def _frames(self) -> Iterator[av.AudioFrame]:
        codec, name = self._stream.codec_context, self._container.format.name
        rate = codec.sample_rate
        if self._big_endian and codec.name.endswith("le"):  # FFmpeg takes RIFX for little-endian
            codec = av.CodecContext.create(codec.name[:-2] + "be", "r")
            codec.sample_rate, codec.layout = rate, self._stream.codec_context.layout
        count, failed, end, last, next_pts = 0, False, 0, 0, None
        try:
            for packet in self._samples(self._unfinished) if self._unfinished else self._packets():
                end = max(end, (packet.pos or 0) + packet.size)
                try:
                    frames = codec.decode(packet)
                except av.FFmpegError:
                    failed = count > 0  # a captured stream may start in the middle of a frame
                    continue
                if name == "flac" and frames:  # its parser drops frames at a fault without a word
                    failed |= next_pts not in (None, packet.pts)
                    next_pts = (packet.pts or 0) + frames[0].samples
                if frames and failed:
                    raise DuomicError(f"is damaged at {count / rate:.1f} s, or {JOINED}")
                last = max(last, packet.pos or 0) if frames else last
                for frame in frames:
                    if (frame.sample_rate, frame.layout.nb_channels) != (rate, self.channels):
                        raise DuomicError(JOINED)
                    count += frame.samples
                    yield frame
        except av.FFmpegError as error:
            raise DuomicError(f"is damaged at {count / rate:.1f} s, or {JOINED}") from error
        if not count:
            raise DuomicError("is empty or truncated: it holds no samples")
        stated = name in _COUNTS_SAMPLES and self._container.duration_estimation_method == "stream"
        slack = 2 * codec.frame_size if name == "mp3" else 1  # encoders count their padding differently
        short = stated and count < (self.seconds or 0) * rate - slack
        if short or (failed and not stated and name != "mp3"):  # a trailing tag fails to decode, too
            raise DuomicError(f"{TRUNCATED}: it ends after {count / rate:.1f} s")
        overran = name == "au" and stated and count > (self.seconds or 0) * rate + 1
        if overran or (name in _STOPS_AT_STATED_END and self._size - end > self._metadata_bytes()):
            raise DuomicError(f"holds more than the {self.seconds or 0:.1f} s that it states, or {JOINED}")
        if not self._unfinished and self._is_joined_after(last):
            raise DuomicError(JOINED)

    def _is_joined_after(self, last: int) -> bool:
        """`last` is the offset of the last packet that was decoded."""
        codecs = {each.codec_context.name for each in self._container.streams.audio if each.codec_context}
        if self._container.format.name.startswith(("mov", "matroska")):  # they strip AAC of its framing
            codecs.discard("aac")
        with mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return joins.follows(data, last + 1, len(data), codecs=codecs)

    def _metadata_bytes(self) -> float:
        """The most that may follow the last packet: a waveform overview, or cover art or video."""
        return self._size / 3 if self._container.streams.video else 4096 + self._size / 50

    def _packets(self) -> Iterator[av.Packet]:
        for packet in self._container.demux(self._stream):
            if packet.is_corrupt and self._stream.frames:  # a stream of unknown length always ends with one
                raise DuomicError(TRUNCATED)
            yield packet

    def _samples(self, header: wav.Header) -> Iterator[av.Packet]:
        """Everything after a WAV header, whatever length it states."""
        if not self.live:
            self._file.seek(header.start)
        data = self._pending
        while True:
            if whole := len(data) - len(data) % header.block_align:
                yield av.Packet(data[:whole])
            if not (more := self._file.read1(1 << 17)):
                return
            data = data[whole:] + more


@contextmanager
def _watching_log() -> Iterator[None]:
    with av.logging.Capture() as log:
        yield
    for phrases, fault in _LOGGED_FAULTS.items():
        if any(re.search(phrases, message) for _, _, message in log):
            raise DuomicError(fault)
