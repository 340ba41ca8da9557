"""The live cleaner in PyTorch, so that a loss on its output reaches the source model through the closed form.

The cleaner is a closed loop: each block's features depend on the filter that the earlier blocks made.
`rollout` runs that loop without gradients and records the source model's inputs. `replay` then runs a
segment of those in parallel, with gradients. A test holds this file to the device's kernels.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from duomic.separation.layout import BANDS, BINS, BLOCK, CELLS, FRAME, LOG_SCALE, TINY
from duomic.separation.live import features, framing
from duomic.separation.live.buffers import ShortRows
from duomic.separation.live.features import Cues, PostFeatures, SourceFeatures
from duomic.separation.live.framing import HOP, SHORT, SHORT_BINS
from duomic.separation.live.spatial_signature import FINE, SMOOTH
from duomic.training.separation.band_network import Hidden, Network, gate, ratio
from duomic.training.separation.spatial import (
    Recursion,
    closed_form,
    distance,
    outer,
    power,
    project,
    unit_trace,
)
from duomic.training.separation.timeline import LISTENING_HINT, PLACE_RECALLED, TV_HINT

HISTORY = FRAME - HOP  # samples of history before a segment
_INITIAL_BIASES = {
    features.VOICE_FORGET: -3.5,
    features.BACKGROUND_FORGET: -4.0,
    features.RECALL: -6.0,
    features.PLACE_RECALL: features.PLACE_RECALL_START,
    features.PRIOR: -3.5,
    features.VOICE_WEIGHT: -1.5,
    features.VOICE_WEIGHT + 1: 0.5,
    features.BACKGROUND_WEIGHT: -0.5,
    features.BACKGROUND_WEIGHT + 1: -0.5,
}


class Observation(NamedTuple):
    """What each block showed the source model. All are (blocks, B, ...)."""

    inputs: Tensor  # (BANDS, len(SOURCE))
    cues: Tensor  # (len(CUE), BINS)
    outer: Tensor  # (4, BINS) Y Y^H over the bin's recent power
    delayed: Tensor  # (4, BINS) the sound of 3 s ago, at unit trace
    band_power: Tensor  # (BANDS,) running mean power


class Carry(NamedTuple):
    """What one segment of `replay` hands to the next."""

    correlations: Tensor | float = 0.0  # (B, 2, 4, CELLS, 16): the voice's, then the background's
    source_hidden: Hidden = (None, None)
    post_hidden: Hidden = (None, None)
    tail: Tensor | None = None  # (B, 2, HOP) the last frame's overlap


class Outputs(NamedTuple):
    sound: Tensor  # (B, 2, n) post-filtered, then linear; one hop late
    gates: Tensor  # (hops, B, SCALARS) the post-filter's logits
    labels: Tensor  # (blocks, B, len(SCENE_LABELS)) logits
    share: Tensor  # (blocks, B, BANDS) logits of the voice's share of each band: an auxiliary target


def spectra(frames: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.rfft(frames))


class LiveModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.source = Network(features.SOURCE_MODEL, _INITIAL_BIASES)
        self.post = Network(features.POST_FILTER, {features.VOICE_MASK: 1.0, features.BACKGROUND_MASK: -1.0})
        for name in ("WINDOW", "SHORT_WINDOW", "SYNTHESIS"):
            self.register_buffer(name.lower(), torch.from_numpy(getattr(framing, name)), persistent=False)
        diffuse = torch.stack(
            [torch.ones(BINS), torch.ones(BINS), torch.tensor(features.DIFFUSE), torch.zeros(BINS)]
        )
        self.register_buffer("diffuse", diffuse.unflatten(-1, (CELLS, -1)), persistent=False)

    # The parts that are worth fusing on a GPU.
    FUSED = ("observe", "drive", "maximise", "filtered", "post_features", "masked", "advance")

    def arrays(self) -> dict:
        return self.source.arrays("source.") | self.post.arrays("post.")

    def frames(self, sound: Tensor, hop: int) -> Tensor:
        """(B, ..., HISTORY + n) to windowed frames, (n / hop, B, ..., FRAME)."""
        return (sound.unfold(-1, FRAME, hop).movedim(-2, 0) * self.window).contiguous()

    def observe(
        self, y: Tensor, short: Tensor, hints: Tensor, place: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Observation, Tensor, Tensor]:
        """One block's features. y: (B, 2, BINS + 1, 2); short: the last two hops' short spectra."""
        correlations, projector, cascade, bin_power, band_power = state
        pool, y = self.source.pool, y[..., :BINS, :]
        yy = outer(y)
        total = yy[:, 0] + yy[:, 1] + TINY
        bin_power = bin_power + features.BIN_POWER_RATE * (total - bin_power)
        estimate = project(projector, y)
        voice_power, background_power = power(estimate), power(y[:, 0] - estimate)
        frame = (yy / total[:, None]).unbind(1)
        stored = [*correlations.flatten(-2).unbind(1), cascade[:, 0], cascade[:, 2]]
        voice, background, recent, delayed = units = [unit_trace(c, features.SCORE_LOADING) for c in stored]
        residuals = [distance(frame, unit) for unit in units]
        log_determinants = [LOG_SCALE * torch.log(0.5 * distance(unit, unit)) for unit in units]
        likelihoods = [
            d - 2 * LOG_SCALE * torch.log(r) for d, r in zip(log_determinants, residuals, strict=True)
        ]
        cues = Cues(
            likelihoods[0] - likelihoods[1], ratio(voice_power, background_power), ratio(total, bin_power)
        )
        band, first = pool(total), pool(yy[:, 0])
        band_power = band_power + features.BAND_POWER_RATE * (band - band_power)
        scores = {}
        for i, name in enumerate(("voice", "background", "recent", "delayed")):
            scores[f"{name}_residual"] = ratio(pool(residuals[i] * total), band)
            scores[f"{name}_likelihood"] = pool(likelihoods[i])
            scores[f"{name}_diffuseness"] = pool(log_determinants[i])
        fine, smooth = (torch.log(distance(frame, place[:, half].unbind(1))) for half in (FINE, SMOOTH))
        signature, recalled = (
            unit_trace(place[:, FINE], 0),
            features.PLACE_GAIN * hints[:, PLACE_RECALLED, None].expand_as(band),
        )
        inputs = SourceFeatures(
            **scores,
            place_recalled=recalled,
            place_residual=recalled * ratio(pool(distance(frame, signature) * total), band),
            place_likelihood=recalled * -2 * LOG_SCALE * pool(fine),
            place_contrast=recalled * pool(smooth - fine),
            place_voice_distance=recalled * LOG_SCALE * pool(torch.log(distance(signature, voice))),
            place_background_distance=recalled * LOG_SCALE * pool(torch.log(distance(signature, background))),
            level=ratio(band, band_power.mean(-1, keepdim=True)),
            onset=ratio(band, band_power),
            voice_gain=ratio(pool(voice_power), first),
            background_gain=ratio(pool(background_power), first),
            likelihood_ratio=pool(cues.likelihood_ratio * total) / band,
            flatness=LOG_SCALE * (pool(torch.log(total)) - torch.log(band)),
            voice_trace=LOG_SCALE * torch.log(pool(stored[0][:, 0] + stored[0][:, 1]) + 1e-3),
            background_trace=LOG_SCALE * torch.log(pool(stored[1][:, 0] + stored[1][:, 1]) + 1e-3),
            level_difference=pool(frame[0] - frame[1]),
            coherence_re=2 * pool(frame[2]),
            coherence_im=2 * pool(frame[3]),
            source_ratio=pool(cues.source_ratio),
            flux=pool(cues.flux),
            absolute_flux=pool(cues.flux.abs()),
            source_distance=LOG_SCALE * pool(torch.log(distance(voice, background))),
            spatial_change=LOG_SCALE * pool(torch.log(distance(recent, delayed))),
            previous_hop_onset=ratio(pool(power(short[0, :, :SHORT_BINS])), band_power),
            hop_onset=ratio(pool(power(short[1, :, :SHORT_BINS])), band_power),
            tv_hint=hints[:, TV_HINT, None].expand_as(band),
            listening_hint=hints[:, LISTENING_HINT, None].expand_as(band),
        )
        stages = [yy * torch.rsqrt(bin_power)[:, None] + TINY]
        for stage, rate in zip(cascade.unbind(1), features.CASCADE_RATES, strict=True):
            stages.append(stage + rate * (stages[-1] - stage))
        observation = Observation(
            torch.stack(list(inputs), -1),
            torch.stack(list(cues), 1),
            yy / bin_power[:, None],
            torch.stack(delayed, 1),
            band_power,
        )
        return observation, torch.stack(stages[1:], 1), bin_power

    def drive(self, logits: Tensor, observed: Observation, place: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 11 as a recursion: how much of each correlation is kept, and what is added to it."""
        forget = torch.sigmoid(
            logits[..., features.VOICE_FORGET : features.BACKGROUND_FORGET + 1, None, :, :]
        )
        recall = features.MAX_RECALL_BLOCKS * torch.sigmoid(logits[..., features.RECALL, None, :, :])
        voice, background = (
            (gate(logits, column, observed.cues)[..., None, :] * observed.outer + TINY).unflatten(
                -1, (CELLS, -1)
            )
            for column in (features.VOICE_WEIGHT, features.BACKGROUND_WEIGHT)
        )
        background = background + recall * observed.delayed.unflatten(-1, (CELLS, -1))
        recalled = (
            observed.inputs[..., 0, features.SOURCE.place_recalled, None, None, None] / features.PLACE_GAIN
        )
        recall = (
            features.MAX_RECALL_BLOCKS
            * recalled
            * torch.sigmoid(logits[..., features.PLACE_RECALL, None, :, :])
        )
        background = background + recall * torch.stack(unit_trace(place[:, FINE], 0), 1).unflatten(
            -1, (CELLS, -1)
        )
        return (1 - features.MIN_FORGETTING) * (1 - forget), torch.stack([voice, background], -4)

    def maximise(self, logits: Tensor, correlations: Tensor) -> Tensor:
        voice, background = correlations.unbind(-4)
        voice = voice + torch.sigmoid(logits[..., features.PRIOR, None, :, :]) * self.diffuse
        softness = features.MIN_SOFTNESS + torch.sigmoid(logits[..., features.SOFTNESS, :, :])
        return closed_form(
            background.flatten(-2), voice.flatten(-2), softness.expand_as(voice[..., 0, :, :]).flatten(-2)
        )

    def advance(
        self, outputs: Tensor, observed: Observation, place: Tensor, correlations: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One block of the closed loop."""
        logits = self.source.cells(outputs[..., : features.EMBEDDING])
        keep, drive = LiveModel.drive(self, logits, observed, place)
        correlations = keep * correlations + drive
        return correlations, LiveModel.maximise(self, logits, correlations)

    @torch.no_grad()
    def rollout(self, mix: Tensor, hints: Tensor, place: Tensor) -> Observation:
        """mix: (B, 2, HISTORY + n); hints: (hops, B, 3); place: (B, 2, 4, BINS), a signature's template."""
        batch, blocks = len(mix), (mix.shape[-1] - HISTORY) // BLOCK
        correlations, projector = (
            mix.new_zeros(batch, 2, 4, CELLS, BINS // CELLS),
            mix.new_zeros(batch, 4, BINS),
        )
        cascade, bin_power, band_power = (
            mix.new_zeros(batch, 3, 4, BINS),
            mix.new_zeros(batch, BINS),
            mix.new_zeros(batch, BANDS),
        )
        hidden: Hidden = (None, None)
        window = self.window[-SHORT:] * self.short_window
        for t in range(blocks):
            sound = mix[..., t * BLOCK : t * BLOCK + FRAME]
            short = spectra(sound[:, 0, -SHORT - HOP :].unfold(-1, SHORT, HOP) * window).movedim(1, 0)
            state = correlations, projector, cascade, bin_power, band_power
            observed, cascade, bin_power = self.observe(
                spectra(sound * self.window), short, hints[2 * t], place, state
            )
            outputs, _, hidden = self.source(observed.inputs[None], hidden)
            correlations, projector = self.advance(outputs[0], observed, place, correlations)
            band_power = observed.band_power
            if t == 0:
                recorded = Observation(*(part.new_empty(blocks, *part.shape) for part in observed))
            torch._foreach_copy_([part[t] for part in recorded], list(observed))
        return recorded

    def filtered(self, projector: Tensor, y: Tensor) -> Tensor:
        """Each block's filter serves two hops."""
        voice = project(projector[:, None], y[..., :BINS, :].unflatten(0, (-1, 2))).flatten(0, 1)
        return functional.pad(voice, (0, 0, 0, 1))

    def post_features(
        self, y: Tensor, estimate: Tensor, band_power: Tensor, hints: Tensor
    ) -> tuple[Tensor, Tensor]:
        """y: (hops, B, 2, SHORT_BINS + 1, 2). Returns the features, and cues (hops, B, 2, SHORT_BINS)."""
        y, estimate = y[..., :SHORT_BINS, :], estimate[..., :SHORT_BINS, :]
        band_power = band_power.repeat_interleave(2, 0)
        first, second, re, im = outer(y).unbind(-2)
        voice, background = power(estimate), power(y[:, :, 0] - estimate)
        rows = ShortRows(
            first=first,
            voice=voice,
            background=background,
            second=second,
            cross_re=re,
            cross_im=im,
            source_ratio=ratio(voice, background),
            log_voice=LOG_SCALE * torch.log(voice + TINY),
            log_first=torch.log(first + TINY),
        )
        mean = ShortRows(*self.post.pool(torch.stack(list(rows), 2)).unbind(2))
        both, voice_level = mean.first + mean.second + TINY, LOG_SCALE * torch.log(mean.voice + TINY)
        inputs = PostFeatures(
            level=ratio(mean.first, band_power.mean(-1, keepdim=True)),
            onset=ratio(mean.first, band_power),
            voice_gain=ratio(mean.voice, mean.first),
            background_gain=ratio(mean.background, mean.first),
            difference_gain=ratio((both - 2 * mean.cross_re).clamp(min=0), both),
            level_difference=(mean.first - mean.second) / both,
            coherence_im=2 * mean.cross_im / both,
            source_ratio=mean.source_ratio,
            voice_flatness=mean.log_voice - voice_level,
            flatness=LOG_SCALE * (mean.log_first - torch.log(mean.first + TINY)),
            tv_hint=hints[..., TV_HINT, None].expand_as(both),
            listening_hint=hints[..., LISTENING_HINT, None].expand_as(both),
        )
        voice_level = voice_level[..., self.post.band_of_cell].repeat_interleave(SHORT_BINS // CELLS, -1)
        return torch.stack(list(inputs), -1), torch.stack(
            [rows.source_ratio, rows.log_voice - voice_level], 2
        )

    def masked(self, logits: Tensor, cues: Tensor, scalars: Tensor, first: Tensor, voice: Tensor) -> Tensor:
        """The post-filtered and the linear output, (hops, B, 2, SHORT_BINS + 1, 2)."""
        voice_mask, background_mask = (
            functional.pad(gate(logits, column, cues), (0, 1))[..., None]
            for column in (features.VOICE_MASK, features.BACKGROUND_MASK)
        )
        outputs = torch.stack([voice_mask * voice + background_mask * (first - voice), voice], 2)
        bypass = torch.sigmoid(scalars[..., features.BYPASS : features.LINEAR_BYPASS + 1, None, None])
        return outputs + bypass * (first[:, :, None] - outputs)

    def replay(
        self, mix: Tensor, hints: Tensor, place: Tensor, observed: Observation, carry: Carry
    ) -> tuple[Outputs, Carry]:
        """A segment of what `rollout` recorded. mix: (B, 2, HISTORY + n)."""
        outputs, labels, source_hidden = self.source(observed.inputs, carry.source_hidden)
        logits = self.source.cells(outputs[..., : features.EMBEDDING])
        correlations = Recursion.apply(*self.drive(logits, observed, place), carry.correlations)
        frames = self.frames(mix, HOP)
        voice = self.filtered(self.maximise(logits, correlations), spectra(frames))
        voice = spectra(torch.fft.irfft(torch.view_as_complex(voice))[..., -SHORT:] * self.short_window)
        short = spectra(frames[..., -SHORT:] * self.short_window)
        inputs, cues = self.post_features(short, voice.detach(), observed.band_power, hints)
        embedding = outputs[..., features.EMBEDDING :].repeat_interleave(2, 0)
        masks, scalars, post_hidden = self.post(torch.cat([inputs, embedding], -1), carry.post_hidden)
        cleaned = self.masked(self.post.cells(masks[..., :8]), cues, scalars, short[:, :, 0], voice)
        pieces = torch.fft.irfft(torch.view_as_complex(cleaned))[..., : len(self.synthesis)] * self.synthesis
        tails = functional.pad(pieces[..., HOP:], (0, 2 * HOP - len(self.synthesis)))
        before = torch.zeros_like(tails[0]) if carry.tail is None else carry.tail
        sound = (pieces[..., :HOP] + torch.cat([before[None], tails[:-1]])).permute(1, 2, 0, 3).flatten(2)
        hiddens = [(full.detach(), band.detach()) for full, band in (source_hidden, post_hidden)]
        carry = Carry(correlations[-1].detach().clone(), hiddens[0], hiddens[1], tails[-1].detach().clone())
        return Outputs(
            sound, scalars, labels[..., : len(features.SCENE_LABELS)], outputs[..., features.SHARE]
        ), carry
