"""The live cleaner's signal path: samples in, hop by hop through the EM step and post-filter, samples out."""

from typing import Any

import numpy as np
from rocket_fft import c2c, c2r, r2c

from duomic.kernels.jit import f32, inlined, ir_inlined, kernel
from duomic.separation.band_network import Network, pool
from duomic.separation.layout import (
    BINS,
    FRAME,
    HOP,
    SHORT,
    SHORT_BINS,
    SHORT_WINDOW,
    SYNTHESIS,
    TINY,
    WINDOW,
)
from duomic.separation.live.background_prior import Known, weigh_known
from duomic.separation.live.buffers import BOTH, FIRST, IDENTICAL, INPUT, NONE, OUTPUT, SECOND
from duomic.separation.live.em import em_step, estimate, power
from duomic.separation.live.post_filter import post_filter

LOUDEST = 1e5  # a sample beyond this is damage, like NaN, and counts as 0
_MEMORY = 32  # hops over which DC and loudness are averaged: 1 s
_DEAD, _ALIVE = 10**-2.5, 10**-1.2  # a microphone this far below the other is dropped; is taken back
_SAME = 1e-5  # the difference of real microphones is never this far below them
_ALONG, _ROWS = np.array([0]), np.array([1])  # axes


@kernel
def _admit(s: Any, resuming: bool) -> None:
    """Move a full hop from `incoming` into the history, without its DC and without a dead microphone."""
    x = s.incoming
    sum1 = sum2 = f32(0)
    for i in range(HOP):
        sum1 += x[0, i]
        sum2 += x[1, i]
    offset1 = offset2 = f32(0)
    if s.silent == 0:
        s.settled = min(s.settled + 1, _MEMORY)
        s.offset[0] += (sum1 / f32(HOP) + f32(1e-18) - s.offset[0]) / f32(s.settled)
        s.offset[1] += (sum2 / f32(HOP) + f32(1e-18) - s.offset[1]) / f32(s.settled)
        offset1, offset2 = s.offset[0], s.offset[1]
        first = second = difference = f32(TINY)
        for i in range(HOP):
            a, b = x[0, i] - sum1 / f32(HOP), x[1, i] - sum2 / f32(HOP)
            first, second, difference = first + a * a, second + b * b, difference + (a - b) * (a - b)
        mean = s.loudness
        mean[0] += (first - mean[0]) / f32(_MEMORY)
        mean[1] += (second - mean[1]) / f32(_MEMORY)
        mean[2] += (difference - mean[2]) / f32(_MEMORY)
        if mean[1] < mean[0] * f32(_ALIVE if s.microphones == FIRST else _DEAD):
            s.microphones = FIRST
        elif mean[0] < mean[1] * f32(_ALIVE if s.microphones == SECOND else _DEAD):
            s.microphones = SECOND
        else:
            s.microphones = IDENTICAL if mean[2] < mean[0] * f32(_SAME) else BOTH

    for row in range(0 if resuming else 2):  # after silence, the hop takes the place of its zeros
        for i in range(FRAME - HOP):
            s.history[row, i] = s.history[row, i + HOP]
    use_second, use_first = s.microphones == SECOND, s.microphones == FIRST
    for i in range(HOP):
        a, b = x[0, i] - offset1, x[1, i] - offset2
        s.history[0, FRAME - HOP + i] = b if use_second else a
        s.history[1, FRAME - HOP + i] = a if use_first else b


@inlined
def _noise(index: int) -> f32:
    """White noise of unit power: a hash of the sample's number."""
    bits = np.uint32(index * 0x9E3779B1)
    bits = np.uint32((bits ^ (bits >> 15)) * 0x85EBCA77)
    bits = np.uint32((bits ^ (bits >> 13)) * 0x2C1B3C6D)
    return f32(np.int32(bits)) * f32(3**0.5 / 2**31)


@kernel
def _analyse(s: Any) -> None:
    """From the history to `spectra`. One complex transform is twice as fast as two real ones."""
    for i in range(FRAME):
        s.pair[i] = complex(s.history[0, i] * WINDOW[i], s.history[1, i] * WINDOW[i])
    for i in range(SHORT):
        both = s.pair[FRAME - SHORT + i]
        s.shorts[0, i], s.shorts[1, i] = both.real * SHORT_WINDOW[i], both.imag * SHORT_WINDOW[i]
    c2c(s.pair[:FRAME], s.pair[:FRAME], _ALONG, True, f32(0.5), 1)
    s.pair[FRAME] = s.pair[0]
    for k in range(BINS + 1):
        up, down = s.pair[k], s.pair[FRAME - k]
        s.spectra[0, k] = complex(up.real + down.real, up.imag - down.imag)
        s.spectra[1, k] = complex(up.imag + down.imag, down.real - up.real)


@ir_inlined
def _clean(s: Any, source_model: Network, post: Network, known: Known) -> None:
    """From the history to the next hop of `cleaned`."""
    _analyse(s)
    if s.phase == 0 and s.silent == 0:
        for i in range(SHORT):
            at = FRAME - SHORT + i
            s.shorts[2, i] = s.history[0, at - HOP] * WINDOW[at] * SHORT_WINDOW[i]
        r2c(s.shorts[:], s.short_spectra[:], _ROWS, True, f32(1), 1)
        for k in range(SHORT_BINS):
            s.rows[0, k], s.rows[1, k] = power(s.short_spectra[0, k]), power(s.short_spectra[2, k])
        pool(s.rows[:2], s.short_power[:])
        if len(known.precision):
            weigh_known(s, known)
        em_step(s, source_model)
    s.phase ^= s.silent == 0

    for k in range(BINS):
        s.filtered[0, k] = estimate(s, k)
    c2r(s.filtered[:], s.unmixed[:], _ROWS, False, f32(1 / FRAME), 1)
    for i in range(SHORT):
        s.shorts[2, i] = s.unmixed[0, FRAME - SHORT + i] * SHORT_WINDOW[i]
    r2c(s.shorts[:], s.short_spectra[:], _ROWS, True, f32(1), 1)

    post_filter(s, source_model, post)
    c2r(s.masked[:], s.shorts[:1], _ROWS, False, f32(1 / SHORT), 1)
    for i in range(HOP):
        s.cleaned[i] = s.overlap[i] + s.shorts[0, i] * SYNTHESIS[i] + s.comfort * _noise(s.clock + i)
    s.clock += HOP * (s.silent == 0)
    for i in range(len(SYNTHESIS) - HOP):
        s.overlap[i] = s.shorts[0, HOP + i] * SYNTHESIS[HOP + i]


@ir_inlined
def _hop(s: Any, source_model: Network, post: Network, known: Known) -> None:
    """From `incoming` to `played`."""
    sounding = 0
    for i in range(HOP):
        sounding += (abs(s.incoming[0, i]) > f32(1e-9)) | (abs(s.incoming[1, i]) > f32(1e-9))
    # Digital silence is cut out of time: its first hop plays out what is left, and nothing learns from it.
    after_silence = s.silent > 0
    s.silent = 0 if sounding else min(s.silent + 1, 2)
    if s.silent < 2:
        _admit(s, after_silence)
        _clean(s, source_model, post, known)
    else:
        s.microphones, s.presence = NONE, 0
    if after_silence:
        for i in range(HOP):
            s.cleaned[i] = f32(0)
    s.tv_hint, s.listening_hint = max(s.tv_hint - 1, 0), max(s.listening_hint - 1, 0)

    before = after = f32(TINY)
    for i in range(HOP):
        plain, cleaned = s.plain[i], s.cleaned[i]
        played = plain if s.leak == f32(1) else cleaned + s.leak * (plain - cleaned)
        s.played[0, i], s.played[1, i] = played, plain - cleaned
        s.plain[i] = s.incoming[1, i] if s.microphones == SECOND else s.incoming[0, i]
        before, after = before + plain * plain, after + played * played
    if s.presence == 0 and s.silent == 0:
        s.loudness[INPUT] += (before - s.loudness[INPUT]) / f32(_MEMORY)
        s.loudness[OUTPUT] += (after - s.loudness[OUTPUT]) / f32(_MEMORY)


@kernel
def stream(
    state: Any, source_model: Network, post: Network, known: Known, x: np.ndarray, out: np.ndarray
) -> None:
    """x: (n, 2). out: (2, n), the voice and the background."""
    s, done = state[()], 0
    while done < len(x):
        count = min(HOP - s.filled, len(x) - done)
        for row in range(2):
            given, taken = x[done : done + count, row], s.incoming[row, s.filled : s.filled + count]
            ready, played = s.played[row, s.filled : s.filled + count], out[row, done : done + count]
            for i in range(count):
                taken[i] = given[i] if abs(given[i]) <= f32(LOUDEST) else f32(0)
                played[i] = ready[i]
        done += count
        s.filled += count
        if s.filled == HOP:
            s.filled = 0
            _hop(s, source_model[()], post[()], known)
