"""Input conditioning: DC removal, and falling back to one microphone when the other is dead."""

from duomic.kernels.jit import f32, kernel
from duomic.separation.layout import FRAME, TINY
from duomic.separation.live.buffers import BOTH, FIRST, IDENTICAL, POWER, SECOND, SMOOTHING_HOPS, State
from duomic.separation.live.framing import HOP

_DEAD, _RECOVERED = 10**-2.5, 10**-1.2  # power ratios at which a microphone is dropped, and taken back
_IDENTICAL = 1e-5  # the difference of two real microphones never has this little of their power


@kernel
def append_hop(s: State, resuming: bool) -> None:
    """Move a full hop from `incoming` into the history, without its DC and without a dead microphone."""
    x = s.incoming
    sum1 = sum2 = f32(0)
    for i in range(HOP):
        sum1 += x[0, i]
        sum2 += x[1, i]
    dc1 = dc2 = f32(0)
    if s.silent_hops == 0:
        s.dc_hops = min(s.dc_hops + 1, SMOOTHING_HOPS)
        s.dc[0] += (sum1 / f32(HOP) + f32(1e-18) - s.dc[0]) / f32(s.dc_hops)
        s.dc[1] += (sum2 / f32(HOP) + f32(1e-18) - s.dc[1]) / f32(s.dc_hops)
        dc1, dc2 = s.dc[0], s.dc[1]
        first = second = difference = f32(TINY)
        for i in range(HOP):
            a, b = x[0, i] - sum1 / f32(HOP), x[1, i] - sum2 / f32(HOP)
            first, second, difference = first + a * a, second + b * b, difference + (a - b) * (a - b)
        mean = s.mean_power
        mean[POWER.first] += (first - mean[POWER.first]) / f32(SMOOTHING_HOPS)
        mean[POWER.second] += (second - mean[POWER.second]) / f32(SMOOTHING_HOPS)
        mean[POWER.difference] += (difference - mean[POWER.difference]) / f32(SMOOTHING_HOPS)
        if mean[POWER.second] < mean[POWER.first] * f32(_RECOVERED if s.microphones == FIRST else _DEAD):
            s.microphones = FIRST
        elif mean[POWER.first] < mean[POWER.second] * f32(_RECOVERED if s.microphones == SECOND else _DEAD):
            s.microphones = SECOND
        else:
            s.microphones = (
                IDENTICAL if mean[POWER.difference] < mean[POWER.first] * f32(_IDENTICAL) else BOTH
            )

    for row in range(0 if resuming else 2):  # after silence, the hop takes the place of its zeros
        for i in range(FRAME - HOP):
            s.history[row, i] = s.history[row, i + HOP]
    use_second, use_first = s.microphones == SECOND, s.microphones == FIRST
    for i in range(HOP):
        a, b = x[0, i] - dc1, x[1, i] - dc2
        s.history[0, FRAME - HOP + i] = b if use_second else a
        s.history[1, FRAME - HOP + i] = a if use_first else b
