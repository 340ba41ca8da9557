"""The part of a recording that its unmixing is learnt from: all of a short one, segments of a long one."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from duomic import RATE
from duomic.dsp import stft
from duomic.dsp.samples import DEAD_POWER_RATIO
from duomic.errors import DuomicError

MIN_SECONDS = 1
SEGMENT_FRAMES = 32  # 2 s
MAX_SEGMENTS = 120  # over all channels: 2 minutes of two channels, 30 s of eight
_MIN_RESIDUAL = 1e-6  # share of a channel's power that earlier channels must leave unexplained
_DITHER = np.float32(1e-5)  # of a bin's power; keeps a pure tone or an empty band from being singular
_SILENT = 1e-8  # of the mean power, for a frame
_EMPTY = 1e-5  # of the mean power, for a band


@dataclass(frozen=True)
class Excerpt:
    channels: list[int]  # those that are neither dead nor copies of others
    offset: np.ndarray  # (L,) each channel's DC
    scale: np.float32  # rms of the first of `channels`
    frames: np.ndarray | None  # (channels, M, K) at unit rms, up to the last bin with sound; None if too few


def select(blocks: Iterable[np.ndarray], count: int, density: int = 1) -> Excerpt:
    """Read a stream of `count` channels, at `density` times 16 kHz, once, in bounded memory."""
    pieces = _segments(blocks, MAX_SEGMENTS // count, density)
    if sum(map(len, pieces)) < density * (MIN_SECONDS * RATE - stft.HOP):
        raise DuomicError(f"the recording is too short to separate: it needs at least {MIN_SECONDS} s")
    offset = np.mean([piece.mean(axis=0) for piece in pieces], axis=0)
    centred = (piece - offset.astype(float) for piece in pieces)
    covariance = np.sum([piece.T @ piece for piece in centred], axis=0) / sum(map(len, pieces))
    channels = _independent_channels(covariance)
    if len(channels) < 2:
        return Excerpt(channels, offset, np.float32(1), None)
    scale = np.float32(np.sqrt(covariance[channels[0], channels[0]]))
    frames, spectrum = [], np.zeros(stft.BINS, np.float32)
    while pieces:
        piece = stft.spectra(
            ((pieces.pop(0).T[channels] - offset[channels, None]) / scale).T, density=density
        )
        power = stft.power(piece[0])
        spectrum += power.sum(axis=0)
        sounding = power[:, 4:].mean(axis=1) > _SILENT * stft.SIZE  # drops digital silence
        frames.append(piece if sounding.all() else piece[:, sounding])
    if (length := sum(piece.shape[1] for piece in frames)) < 2 * len(channels):
        return Excerpt(channels, offset, scale, None)
    spectrum /= length
    bands = np.flatnonzero(spectrum[1:].reshape(-1, 32).mean(axis=1) > _EMPTY * spectrum[4:].mean())
    bins = max(32 * (int(bands.max(initial=0)) + 1), stft.BINS // 2) + 1
    level = np.sqrt(_DITHER * (spectrum[:bins] + np.float32(1e-3 * stft.SIZE)))
    dither = _uniform_noise(len(channels), bins) * level
    joined, at = np.empty((len(channels), length, bins), np.complex64), 0
    while frames:
        piece = frames.pop(0)[:, :, :bins]
        np.add(piece, dither[:, : piece.shape[1]], out=joined[:, at : at + piece.shape[1]])
        at += piece.shape[1]
    return Excerpt(channels, offset, scale, joined)


@lru_cache(maxsize=1)
def _uniform_noise(channels: int, bins: int) -> np.ndarray:
    """(channels, SEGMENT_FRAMES, bins) complex64, the same each time."""
    uniform = np.random.default_rng(0).random((channels, SEGMENT_FRAMES, 2 * bins), np.float32)
    return (uniform - np.float32(0.5)).view(np.complex64)


def _segments(blocks: Iterable[np.ndarray], limit: int, density: int) -> list[np.ndarray]:
    """At most `limit` segments, in order: evenly spaced ones and the loudest, which catch a rare voice."""
    even: dict[int, np.ndarray] = {}
    loudest: list[tuple[float, int, np.ndarray]] = []
    step = 1
    for number, piece in enumerate(stft.segments(blocks, SEGMENT_FRAMES, padded=False, density=density)):
        piece = np.array(piece, order="F")
        if number % step == 0:
            even[number] = piece
        while len(even) > (limit if number < limit else limit // 2):
            step *= 2
            even = {kept: even[kept] for kept in even if kept % step == 0}
        heapq.heappush(loudest, (float(piece[:, 0].var() + piece[:, 1].var()), number, piece))
        if len(loudest) > limit:
            heapq.heappop(loudest)
    for _, number, piece in sorted(loudest, reverse=True, key=lambda entry: entry[0]):
        if len(even) < limit:
            even[number] = piece
    return [even[number] for number in sorted(even)]


def _independent_channels(covariance: np.ndarray) -> list[int]:
    """The channels that are neither dead nor linear combinations of earlier ones."""
    power, residual, channels = covariance.diagonal(), covariance.copy(), []
    for channel, variance in enumerate(power):
        if (
            variance > max(DEAD_POWER_RATIO * power.max(), 1e-20)
            and residual[channel, channel] > _MIN_RESIDUAL * variance
        ):
            channels.append(channel)
            residual -= np.outer(residual[channel], residual[channel]) / residual[channel, channel]
    return channels
