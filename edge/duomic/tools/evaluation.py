"""Scoring an output against recordings of each source alone, in constant memory."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from duomic import RATE
from duomic.dsp.samples import first_live
from duomic.errors import DuomicError
from duomic.storage import audio
from duomic.tools import scores
from duomic.tools.progress import Report, unreported

MAX_REFERENCES = 8
_SLACK_S = 0.1  # by which lengths may differ, as lossy formats pad
_BLOCK_SAMPLES = 10 * RATE


class _Track:
    """A file at 16 kHz. A first pass finds its length and its channels' power."""

    def __init__(self, recording: audio.Recording) -> None:
        self._recording, self.name, self.length = recording, recording.name, 0
        sums, squares = np.zeros((2, recording.channels))
        for block in recording.blocks(RATE):
            rows = block.T.astype(float, order="C")
            sums, squares = sums + rows.sum(axis=1), squares + np.einsum("cn,cn->c", rows, rows)
            self.length += len(block)
        if not squares.any():
            raise DuomicError(f"{self.name} is silent")
        self.sounding = np.flatnonzero(squares)
        self.first_live = self.sounding[
            first_live(np.maximum(squares - sums**2 / self.length, 0)[self.sounding])
        ]

    def pieces(self, channels: Sequence[int], length: int) -> Iterator[np.ndarray]:
        """(channels, `_BLOCK_SAMPLES`) pieces of the sound, cut or padded to `length` in all."""
        blocks, held = self._recording.blocks(RATE), np.zeros((len(channels), 0), np.float32)
        silence = np.zeros((RATE, self._recording.channels), np.float32)
        for start in range(0, length, _BLOCK_SAMPLES):
            size = min(_BLOCK_SAMPLES, length - start)
            while held.shape[1] < size:
                held = np.hstack([held, next(blocks, silence).T[channels]])
            yield held[:, :size]
            held = held[:, size:]


def evaluate(
    output: Path, references: Sequence[Path], before: Path | None = None, report: Report = unreported
) -> list[dict[str, Any]]:
    """For each reference that gets a channel of the output: its name, that channel from 1, and ratios in dB.

    Gains are over `before`, or else over the sum of the references.
    """
    if len(references) > MAX_REFERENCES:
        raise DuomicError(f"{len(references)} references are too many: the limit is {MAX_REFERENCES}")
    sounding, correlations = _correlate(output, references, before, report)
    products = correlations.reference_products()
    if np.triu(products**2 > (1 - 1e-9) * np.outer(*[products.diagonal()] * 2), 1).any():
        raise DuomicError("two references hold the same sound: give each source once")
    si_sdr, unprocessed = correlations.si_sdr(), len(sounding)  # the last estimate
    matched = scores.assign(si_sdr[:, :unprocessed])
    count = len(matched)
    sdr, sir, sar = correlations.bss_eval([*range(count)] * 2, matched + [unprocessed] * count)
    rows = []
    for i, estimate in enumerate(matched):
        ratios = {"si_sdr_db": si_sdr[i, estimate]}
        if len(references) > 1 or before:
            ratios["si_sdr_gain_db"] = si_sdr[i, estimate] - si_sdr[i, unprocessed]
        if len(references) > 1:
            ratios |= {
                "sir_db": sir[i],
                "sir_gain_db": sir[i] - sir[count + i],
                "sdr_db": sdr[i],
                "sar_db": sar[i],
            }
        ratios.setdefault("sdr_db", sdr[i])
        rounded = {name: round(float(ratio), 2) for name, ratio in ratios.items()}
        rows.append({"reference": str(references[i]), "channel": sounding[estimate] + 1, **rounded})
    return rows


def _correlate(
    output: Path, references: Sequence[Path], before: Path | None, report: Report
) -> tuple[list[int], scores.Correlations]:
    """The output's channels that are not silent. The estimates are those, then the unprocessed sound."""
    with ExitStack() as stack:
        paths = [output, *references, *([before] if before else [])]
        first, *others = (_Track(stack.enter_context(audio.Recording(path, seekable=True))) for path in paths)
        for track in others:
            if abs(track.length - first.length) > _SLACK_S * RATE:
                raise DuomicError(
                    f"{track.name} lasts {track.length / RATE:.1f} s "
                    f"but {first.name} {first.length / RATE:.1f} s: they must match"
                )
        sounding = first.sounding.tolist()
        correlations = scores.Correlations(len(references), len(sounding) + 1)
        streams = [
            first.pieces(sounding, first.length),
            *(each.pieces([each.first_live], first.length) for each in others),
        ]
        for number, (estimates, *mono) in enumerate(zip(*streams, strict=True)):
            sources = np.vstack(mono[: len(references)])
            correlations.add(sources, np.vstack([estimates, mono[-1] if before else sources.sum(axis=0)]))
            report("scoring", number * _BLOCK_SAMPLES / first.length)
    return sounding, correlations
