"""Input conditioning: remove DC, equalise a weak microphone, and leave out one that is dead or crackles."""

import numpy as np

from duomic.dsp.samples import DEAD_POWER_RATIO
from duomic.kernels.jit import f32, inlined, kernel
from duomic.kernels.simd import exp, log
from duomic.separation.layout import BINS, FRAME, TINY
from duomic.separation.live.buffers import BOTH, FIRST, IDENTICAL, NONE, POWER, SECOND, SMOOTHING_HOPS, State
from duomic.separation.live.framing import HOP

# Power ratios between the microphones.
_WEAK, _RECOVERED = 10**-1.5, 10**-1.2  # below the first it is dead unless coherent; above the second, alive
_IDENTICAL = 1e-5  # the difference of two real microphones never has this little of their power
_STATIC = 16.0  # a room mode can make one hop of real sound 5 times louder at one microphone
_COHERENT = 0.1  # squared correlation coefficient; sound at microphones this close has more
_WHITE = 0.1  # sum of the squared autocorrelations at lags 1 and 2; sound in a room has more
_AUDIBLE = 3e-7 * HOP  # energy of a hop at -65 dBFS
_STATIC_HOPS = 312  # 10 s for which a microphone is left out after it has crackled
_BALANCE_HOPS = 16, 256  # the least and the most over which the level difference is averaged
_IMBALANCE, _DRIFT = 1.38, 0.6  # log power ratios: 6 dB is equalised, and then followed within 2.6 dB


@inlined
def _autocorrelation(s: State, row: int) -> tuple[f32, f32, f32]:
    """Of one microphone's hop, at lags 0, 1 and 2."""
    x, lag0, lag1, lag2 = s.centred, f32(TINY), f32(0), f32(0)
    for i in range(HOP - 2):
        lag0 += x[row, i] * x[row, i]
        lag1 += x[row, i] * x[row, i + 1]
        lag2 += x[row, i] * x[row, i + 2]
    return lag0, lag1, lag2


@inlined
def _coherent(first: f32, second: f32, difference: f32) -> np.bool_:
    cross = f32(0.5) * (first + second - difference)
    return (cross / first) * (cross / second) > f32(_COHERENT)


@inlined
def _has_static(s: State, louder: tuple[f32, f32, f32], quieter: f32, coherent: np.bool_) -> np.bool_ | bool:
    """Electrical noise is white and on one channel only. So is a fricative, if the other channel is dead."""
    energy, lag1, lag2 = louder
    white = (lag1 / energy) ** 2 + (lag2 / energy) ** 2 < f32(_WHITE)
    usual = min(s.mean_power[POWER.first], s.mean_power[POWER.second])
    alone = not coherent and energy > max(f32(_AUDIBLE), f32(0.02) * usual, f32(_STATIC) * quieter)
    if coherent:
        s.one_dead = 0
    elif alone and not white and quieter < f32(_WEAK) * energy:
        s.one_dead, s.static_hops = 1, 0
    return alone and white and not s.one_dead and quieter > f32(2 * TINY)


@inlined
def _choose(s: State) -> int:
    """Which microphones to use, from the last second's mean powers."""
    mean = s.mean_power
    first, second, difference = mean[POWER.first], mean[POWER.second], mean[POWER.difference]
    in_use = s.microphones != FIRST and s.microphones != SECOND
    if _coherent(first, second, difference):
        floor = f32(DEAD_POWER_RATIO if in_use else 2 * DEAD_POWER_RATIO)
    else:
        floor = f32(_WEAK if in_use else _RECOVERED)
    if min(first, second) < floor * max(first, second):
        return FIRST if first > second else SECOND
    return IDENTICAL if difference < first * f32(_IDENTICAL) else BOTH


@inlined
def _set_gains(s: State, first: f32, second: f32) -> None:
    """Also rescale what has been heard, as if the gains had always been these."""
    a, b = first / s.gains[0], second / s.gains[1]
    s.gains[0], s.gains[1] = first, second
    for i in range(FRAME):
        s.history[0, i], s.history[1, i] = a * s.history[0, i], b * s.history[1, i]
    for row, factor in enumerate((a * a, b * b, a * b, a * b)):
        for k in range(BINS):
            s.voice[row, k] *= factor
            s.background[row, k] *= factor
            for stage in range(len(s.cascade)):
                s.cascade[stage, row, k] *= factor


@inlined
def _equalise(s: State, level_difference: f32) -> None:
    """Raise a microphone that is steadily weaker. level_difference: this hop's log power ratio."""
    s.balance_hops = min(s.balance_hops + 1, _BALANCE_HOPS[1])
    s.imbalance += (level_difference - s.imbalance) / f32(s.balance_hops)
    margin = f32(_DRIFT if s.equalised else _IMBALANCE)
    if s.balance_hops >= _BALANCE_HOPS[0] and abs(s.imbalance - s.equalised) > margin:
        s.equalised = s.imbalance if abs(s.imbalance) > f32(_DRIFT) else f32(0)
        _set_gains(s, exp(f32(0.5) * max(-s.equalised, f32(0))), exp(f32(0.5) * max(s.equalised, f32(0))))


@kernel
def _monitor(s: State) -> None:
    """Update `dc`, `microphones` and `gains` from `incoming`."""
    s.dc_hops = min(s.dc_hops + 1, SMOOTHING_HOPS)
    for row in range(2):
        mean = f32(1e-18)
        for i in range(HOP):
            mean += s.incoming[row, i] / f32(HOP)
        s.dc[row] += (mean - s.dc[row]) / f32(s.dc_hops)
        for i in range(HOP):
            s.centred[row, i] = s.incoming[row, i] - mean
    first, second, difference = _autocorrelation(s, 0), _autocorrelation(s, 1), f32(TINY)
    for i in range(HOP - 2):
        difference += (s.centred[0, i] - s.centred[1, i]) * (s.centred[0, i] - s.centred[1, i])
    coherent, first_louder = _coherent(first[0], second[0], difference), first[0] > second[0]

    s.static_hops = max(s.static_hops - 1, 0)
    quieter = min(first[0] * s.gains[0] ** 2, second[0] * s.gains[1] ** 2)
    if _has_static(s, first if first_louder else second, quieter, coherent):
        s.static_hops, s.microphones = _STATIC_HOPS, SECOND if first_louder else FIRST
        return
    for index, energy in ((POWER.first, first[0]), (POWER.second, second[0]), (POWER.difference, difference)):
        s.mean_power[index] += (energy - s.mean_power[index]) / f32(SMOOTHING_HOPS)
    if not s.static_hops:
        s.microphones = _choose(s)
    if s.microphones == BOTH and coherent:  # after pre-emphasis, so that no one room mode decides
        _equalise(s, log(max(first[0] - first[1], f32(TINY)) / max(second[0] - second[1], f32(TINY))))


@kernel
def append_hop(s: State, resuming: bool) -> None:
    """Move a full hop from `incoming` into the history. A microphone in use takes the place of the other."""
    if s.silent_hops == 0:
        before = s.microphones
        _monitor(s)
        if before != NONE and (before == BOTH) != (s.microphones == BOTH):
            s.restart_hops = FRAME // HOP
    for row in range(2):
        source = 0 if s.microphones == FIRST else 1 if s.microphones == SECOND else row
        dc, gain = s.dc[source] * f32(s.silent_hops == 0), s.gains[source]
        if not resuming:  # after silence, the hop takes the place of its zeros
            for i in range(FRAME - HOP):
                s.history[row, i] = s.history[row, i + HOP]
        for i in range(HOP):
            s.history[row, FRAME - HOP + i] = (s.incoming[source, i] - dc) * gain
