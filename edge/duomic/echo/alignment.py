"""Whether the echo estimate Y lines up with the microphones, from their cross-spectrum in one block."""

from typing import Any

import numpy as np
from rocket_fft import c2r

from duomic.echo.state import BINS, BLOCK, INDEPENDENCE, JUMP, LAST_AXIS, LEAKAGE, power
from duomic.kernels.jit import f32, kernel

MAX_SLIP = 64  # samples. The delay estimator finds larger jumps


@kernel
def compare(s: Any) -> tuple[f32, f32, int]:
    """Returns the phase agreement of Y with the microphones, what a right path would give, and any slip.

    Only phases are compared, so a change of gain is no disagreement. Each bin counts by Y's share of it, so
    near-end speech is none either. The slip is the whole number of samples by which the echo has come late.
    """
    agreement = expected = total = spread = f32(0)
    for k in range(BINS):
        y1, y2 = s.block[2, k], s.block[3, k]
        mic1, mic2 = s.block[0, k] + y1, s.block[1, k] + y2
        cross, echo = mic1 * y1.conjugate() + mic2 * y2.conjugate(), f32(0.5) * (power(y1) + power(y2))
        other = max(s.noise[k], f32(0.5) * (power(mic1) + power(mic2)) - echo)  # the noise lags an onset
        share = echo / (echo + f32(2) * other + s.smeared[k] + f32(1e-12))
        scale = share / np.sqrt(power(cross) + f32(1e-30))
        s.bins[0, k] = complex(scale * cross.real, scale * cross.imag)
        agreement, expected = agreement + scale * cross.real, expected + share * np.sqrt(share)
        total, spread = total + share, spread + f32(0.5) * share * share
    if agreement >= f32(0.85) * total:
        return agreement, expected, 0
    c2r(s.bins[:1], s.frames[:1], LAST_AXIS, False, f32(0.5), 1)
    slip, correlation = 0, s.frames[0]
    for lag in range(-MAX_SLIP, MAX_SLIP + 1):
        if correlation[lag] > correlation[slip]:
            slip = lag
    peak, deviation = correlation[slip], np.sqrt(spread)  # of a sum with random phases
    clear = peak > max(5 * deviation, 0.6 * total, agreement + 2.5 * deviation)
    return agreement, expected, slip if clear else 0


@kernel
def timing(s: Any) -> tuple[f32, f32, f32]:
    """The part of E that is in quadrature with Y is an error of time.

    Returns the samples by which the echo is late, cautiously; the same in full if it is beyond doubt, or else
    0; and Y's mean share of the bins, from 0 to 1.
    """
    late = leverage = score = information = evidence = f32(0)
    floor = f32(LEAKAGE / BINS) * s.noise.sum()
    for k in range(BINS):
        y1, y2 = s.block[2, k], s.block[3, k]
        echo = f32(0.5) * (power(y1) + power(y2))
        weight, omega = f32(1) / (echo + f32(4) * s.noise[k]), f32(np.pi / BLOCK) * f32(k)
        cross = s.block[0, k] * y1.conjugate() + s.block[1, k] * y2.conjugate()
        late -= f32(0.5) * cross.imag * omega * weight
        leverage += echo * omega * omega * weight
        score -= f32(0.5) * cross.imag * omega / (s.noise[k] + floor)
        information += echo * omega * omega / (s.noise[k] + floor)
        evidence += echo * weight
    jump = score / information if INDEPENDENCE * score * score > JUMP * information else f32(0)
    return late / (leverage + f32(10)), jump, evidence / f32(BINS)
