"""The part of a recording that its unmixing is learnt from: all of a short one, a sample of a long one."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from duomic import RATE
from duomic.dsp import stft
from duomic.dsp.samples import DEAD
from duomic.errors import DuomicError

SHORTEST = 1  # s
STRETCH = 32  # frames (2 s)
ROOM = 120  # stretches, over all channels: 2 minutes of two channels, 30 s of eight
_COPY = 1e-6  # of a channel's power that earlier channels must leave unexplained
_DITHER = np.float32(1e-5)  # of a bin's power; keeps a pure tone or an empty band from being singular
_SILENT = 1e-8  # of the mean power, for a frame
_EMPTY = 1e-5  # and for a band


@dataclass(frozen=True)
class Sample:
    channels: list[int]  # those that are neither dead nor copies of others
    offset: np.ndarray  # (L,) each channel's DC
    scale: np.float32  # rms of the first of `channels`
    frames: np.ndarray | None  # (channels, M, K) at unit rms, up to the last bin with sound; None if too few


def take(blocks: Iterable[np.ndarray], count: int, density: int = 1) -> Sample:
    """Read a stream of `count` channels, at `density` times 16 kHz, once, in bounded memory."""
    pieces = _stretches(blocks, ROOM // count, density)
    if sum(map(len, pieces)) < density * (SHORTEST * RATE - stft.HOP):
        raise DuomicError(f"the recording is too short to separate: it needs at least {SHORTEST} s")
    offset = np.mean([piece.mean(axis=0) for piece in pieces], axis=0)
    centred = (piece - offset.astype(float) for piece in pieces)
    covariance = np.sum([piece.T @ piece for piece in centred], axis=0) / sum(map(len, pieces))
    channels = _useful(covariance)
    if len(channels) < 2:
        return Sample(channels, offset, np.float32(1), None)
    scale = np.float32(np.sqrt(covariance[channels[0], channels[0]]))
    frames, spectrum = [], np.zeros(stft.BINS, np.float32)
    while pieces:
        piece = stft.spectra(
            ((pieces.pop(0).T[channels] - offset[channels, None]) / scale).T, density=density
        )
        power = stft.power(piece[0])
        spectrum += power.sum(axis=0)
        sounding = power[:, 4:].mean(axis=1) > _SILENT * stft.SIZE  # digital silence tells nothing
        frames.append(piece if sounding.all() else piece[:, sounding])
    if (length := sum(piece.shape[1] for piece in frames)) < 2 * len(channels):
        return Sample(channels, offset, scale, None)
    spectrum /= length
    bands = np.flatnonzero(spectrum[1:].reshape(-1, 32).mean(axis=1) > _EMPTY * spectrum[4:].mean())
    bins = max(32 * (int(bands.max(initial=0)) + 1), stft.BINS // 2) + 1
    uniform = np.random.default_rng(0).random((len(channels), STRETCH, 2 * bins), np.float32) - np.float32(
        0.5
    )
    dither = uniform.view(np.complex64) * np.sqrt(_DITHER * (spectrum[:bins] + np.float32(1e-3 * stft.SIZE)))
    joined, at = np.empty((len(channels), length, bins), np.complex64), 0
    while frames:
        piece = frames.pop(0)[:, :, :bins]
        np.add(piece, dither[:, : piece.shape[1]], out=joined[:, at : at + piece.shape[1]])
        at += piece.shape[1]
    return Sample(channels, offset, scale, joined)


def _stretches(blocks: Iterable[np.ndarray], room: int, density: int) -> list[np.ndarray]:
    """At most `room` stretches, in order: evenly spaced ones and the loudest, which catch a rare voice."""
    even: dict[int, np.ndarray] = {}
    loudest: list[tuple[float, int, np.ndarray]] = []
    step = 1
    for number, piece in enumerate(stft.stretches(blocks, STRETCH, padded=False, density=density)):
        piece = np.array(piece, order="F")
        if number % step == 0:
            even[number] = piece
        while len(even) > (room if number < room else room // 2):
            step *= 2
            even = {kept: even[kept] for kept in even if kept % step == 0}
        heapq.heappush(loudest, (float(piece[:, 0].var() + piece[:, 1].var()), number, piece))
        if len(loudest) > room:
            heapq.heappop(loudest)
    for _, number, piece in sorted(loudest, reverse=True, key=lambda entry: entry[0]):
        if len(even) < room:
            even[number] = piece
    return [even[number] for number in sorted(even)]


def _useful(covariance: np.ndarray) -> list[int]:
    power, left, useful = covariance.diagonal(), covariance.copy(), []
    for channel, own in enumerate(power):
        if own > max(DEAD * power.max(), 1e-20) and left[channel, channel] > _COPY * own:
            useful.append(channel)
            left -= np.outer(left[channel], left[channel]) / left[channel, channel]
    return useful
