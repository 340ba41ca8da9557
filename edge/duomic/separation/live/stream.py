"""The live cleaner's signal path: samples in, hop by hop through the EM step and post-filter, samples out."""

import numpy as np
from rocket_fft import c2c, c2r, r2c

from duomic.kernels.jit import f32, inlined, kernel
from duomic.separation.band_network import Network, pool
from duomic.separation.layout import BINS, FRAME, TINY
from duomic.separation.live.background_prior import BackgroundPrior, apply_prior
from duomic.separation.live.buffers import INTERVAL_BLOCKS, NONE, POWER, SECOND, SMOOTHING_HOPS, State
from duomic.separation.live.dereverberation import predict_late, subtract_late
from duomic.separation.live.em import em_step, estimate, power
from duomic.separation.live.framing import HOP, SHORT, SHORT_BINS, SHORT_WINDOW, SYNTHESIS, WINDOW
from duomic.separation.live.microphones import append_hop
from duomic.separation.live.place_scores import score_places
from duomic.separation.live.post_filter import post_filter

MAX_SAMPLE = 1e5  # a sample beyond this is corrupt, like NaN, and counts as 0
_REQUEST_PAUSE_HOPS = 16  # without a voice, after which a request has ended
_AXIS_0, _AXIS_1 = np.array([0]), np.array([1])


@inlined
def _noise(index: int) -> f32:
    """White noise of unit power: a hash of the sample's number."""
    bits = np.uint32(index * 0x9E3779B1)
    bits = np.uint32((bits ^ (bits >> 15)) * 0x85EBCA77)
    bits = np.uint32((bits ^ (bits >> 13)) * 0x2C1B3C6D)
    return f32(np.int32(bits)) * f32(3**0.5 / 2**31)


@kernel
def analyse(s: State) -> None:
    """From the history to `spectra`. One complex transform is twice as fast as two real ones."""
    for i in range(FRAME):
        s.pair[i] = complex(s.history[0, i] * WINDOW[i], s.history[1, i] * WINDOW[i])
    for i in range(SHORT):
        both = s.pair[FRAME - SHORT + i]
        s.shorts[0, i], s.shorts[1, i] = both.real * SHORT_WINDOW[i], both.imag * SHORT_WINDOW[i]
    c2c(s.pair[:FRAME], s.pair[:FRAME], _AXIS_0, True, f32(0.5), 1)
    s.pair[FRAME] = s.pair[0]
    for k in range(BINS + 1):
        up, down = s.pair[k], s.pair[FRAME - k]
        s.spectra[0, k] = complex(up.real + down.real, up.imag - down.imag)
        s.spectra[1, k] = complex(up.imag + down.imag, down.real - up.real)


@kernel
def _synthesise_linear(s: State) -> None:
    """Overlap-add the short frame of the closed form's output, which `shorts` holds."""
    for i in range(len(SYNTHESIS)):
        s.shorts[2, i] = (s.shorts[2, i] + s.linear_bypass * (s.shorts[0, i] - s.shorts[2, i])) * SYNTHESIS[i]
    for i in range(HOP):
        s.linear[i] = s.linear_overlap[i] + s.shorts[2, i]
    for i in range(len(SYNTHESIS) - HOP):
        s.linear_overlap[i] = s.shorts[2, HOP + i]


@kernel
def _clean(s: State, source_model: Network, post: Network, prior: BackgroundPrior) -> None:
    """From the history to the next hop of `cleaned`."""
    dereverberating = s.dereverberating and s.silent_hops == 0
    if dereverberating:
        subtract_late(s)
    analyse(s)
    if s.phase == 0 and s.silent_hops == 0:
        for i in range(SHORT):
            at = FRAME - SHORT + i
            s.shorts[2, i] = s.history[0, at - HOP] * WINDOW[at] * SHORT_WINDOW[i]
        r2c(s.shorts[:], s.short_spectra[:], _AXIS_1, True, f32(1), 1)
        for k in range(SHORT_BINS):
            s.hop_bins[0, k], s.hop_bins[1, k] = power(s.short_spectra[0, k]), power(s.short_spectra[2, k])
        pool(s.hop_bins, s.hop_power)
        if len(prior.precision):
            apply_prior(s, prior)
        em_step(s, source_model)
        if s.tracking:
            score_places(s, source_model.scalars[0])
    s.phase ^= s.silent_hops == 0

    for k in range(BINS):
        s.filtered[0, k] = estimate(s, k)
    c2r(s.filtered[:], s.unmixed[:], _AXIS_1, False, f32(1 / FRAME), 1)
    for i in range(SHORT):
        s.shorts[2, i] = s.unmixed[0, FRAME - SHORT + i] * SHORT_WINDOW[i]
    r2c(s.shorts[:], s.short_spectra[:], _AXIS_1, True, f32(1), 1)

    post_filter(s, source_model, post)
    _synthesise_linear(s)
    c2r(s.masked[:], s.shorts[:1], _AXIS_1, False, f32(1 / SHORT), 1)
    for i in range(HOP):
        s.cleaned[i] = (
            s.overlap[i] + s.shorts[0, i] * SYNTHESIS[i] + s.comfort_amplitude * _noise(s.noise_index + i)
        )
    s.noise_index += HOP * (s.silent_hops == 0)
    for i in range(len(SYNTHESIS) - HOP):
        s.overlap[i] = s.shorts[0, HOP + i] * SYNTHESIS[HOP + i]
    if dereverberating:
        predict_late(s)


@kernel
def _clear(values: np.ndarray) -> None:
    for row in range(len(values)):
        for i in range(values.shape[1]):
            values[row, i] = 0


@kernel
def _restart(s: State, source_model: Network, post: Network) -> None:
    """The microphones have changed, so every correlation is void."""
    _clear(s.voice)
    _clear(s.background)
    for stage in range(len(s.cascade)):
        _clear(s.cascade[stage])
    _clear(source_model.full)
    _clear(source_model.band)
    _clear(post.full)
    _clear(post.band)


@kernel
def _hop(s: State, source_model: Network, post: Network, prior: BackgroundPrior) -> None:
    """From `incoming` to `outgoing`."""
    nonzero = 0
    for i in range(HOP):
        nonzero += (abs(s.incoming[0, i]) > f32(1e-9)) | (abs(s.incoming[1, i]) > f32(1e-9))
    # The first hop of digital silence flushes the output. After it, no state advances but the hints.
    after_silence = s.silent_hops > 0
    s.silent_hops = 0 if nonzero else min(s.silent_hops + 1, 2)
    if s.silent_hops < 2:
        append_hop(s, after_silence)
        if s.restart_hops == 1:
            _restart(s, source_model, post)
        s.restart_hops = max(s.restart_hops - 1, 0)
        _clean(s, source_model, post, prior)
    else:
        s.microphones, s.presence_hops = NONE, 0
    if after_silence:
        for i in range(HOP):
            s.cleaned[i] = s.linear[i] = f32(0)
    s.tv_hint_hops, s.listening_hint_hops = max(s.tv_hint_hops - 1, 0), max(s.listening_hint_hops - 1, 0)

    s.floor_hops, s.request_hops = max(s.floor_hops - 1, 0), max(s.request_hops - 1, 0)
    if s.floor_hops and s.request_hops and s.presence_hops:
        s.floor_hops = max(s.floor_hops, _REQUEST_PAUSE_HOPS)

    before = after = f32(TINY)
    reference = int(s.microphones == SECOND)
    for i in range(HOP):
        dry, cleaned = s.dry[i], s.cleaned[i]
        outgoing = dry if s.dry_share == f32(1) else cleaned + s.dry_share * (dry - cleaned)
        s.outgoing[0, i], s.outgoing[1, i], s.outgoing[2, i] = outgoing, dry - cleaned, s.linear[i]
        s.dry[i] = s.incoming[reference, i] * s.gains[reference]
        before, after = before + dry * dry, after + outgoing * outgoing
    if s.presence_hops == 0 and s.silent_hops == 0:
        s.mean_power[POWER.input] += (before - s.mean_power[POWER.input]) / f32(SMOOTHING_HOPS)
        s.mean_power[POWER.output] += (after - s.mean_power[POWER.output]) / f32(SMOOTHING_HOPS)


@kernel
def stream(
    state: State,
    source_model: Network,
    post: Network,
    prior: BackgroundPrior,
    x: np.ndarray,
    out: np.ndarray,
    done: int,
) -> int:
    """x: (n, 2). out: (3, n), the rows of `outgoing`.

    Starts at sample `done`, and returns where it stopped: at the end, or negated if it stopped because an
    interval of the room memory is complete.
    """
    s = state[()]
    while done < len(x):
        count = min(HOP - s.filled, len(x) - done)
        for row in range(2):
            source, incoming = (
                x[done : done + count, row ^ s.swapped],
                s.incoming[row, s.filled : s.filled + count],
            )
            for i in range(count):
                incoming[i] = source[i] if abs(source[i]) <= f32(MAX_SAMPLE) else f32(0)
        for row in range(len(out)):
            outgoing, target = s.outgoing[row, s.filled : s.filled + count], out[row, done : done + count]
            for i in range(count):
                target[i] = outgoing[i]
        done += count
        s.filled += count
        if s.filled == HOP:
            s.filled = 0
            _hop(s, source_model[()], post[()], prior)
            if s.interval_blocks == INTERVAL_BLOCKS:
                return -done
    return done
