"""The live cleaner in PyTorch, so that a loss on its output reaches the source model through the closed form.

The cleaner is a closed loop: each block's features depend on the filter that the earlier blocks made.
`listen` runs that loop without gradients and records what the source model saw. `replay` then runs a
stretch of the record in parallel, with gradients. A test holds this file to the device's kernels.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from duomic.separation import layout
from duomic.separation.layout import BANDS, BINS, BLOCK, CELLS, FRAME, HOP, LOG_SCALE, SHORT, SHORT_BINS, TINY
from duomic.training.separation.band_network import Hidden, Network, gate, ratio
from duomic.training.separation.spatial import Recursion, closed_form, outer, power, project, unit_trace

LEAD = FRAME - HOP  # samples of history before a stretch
_SOURCE_STARTS = {
    layout.VOICE_FORGET: -3.5,
    layout.BACKGROUND_FORGET: -4.0,
    layout.RECALL: -6.0,
    layout.PRIOR: -3.5,
    layout.VOICE_WEIGHT: -1.5,
    layout.VOICE_WEIGHT + 1: 0.5,
    layout.BACKGROUND_WEIGHT: -0.5,
    layout.BACKGROUND_WEIGHT + 1: -0.5,
}


class Record(NamedTuple):
    """What each block showed the source model. All are (blocks, B, ...)."""

    features: Tensor  # (BANDS, inputs)
    cues: Tensor  # (CUES, BINS)
    frame: Tensor  # (4, BINS) Y Y^H over the bin's recent power
    old: Tensor  # (4, BINS) the sound of 3 s ago, at unit trace
    slow: Tensor  # (BANDS,) running mean power


class Carry(NamedTuple):
    """What one stretch of `replay` hands to the next."""

    correlations: Tensor | float = 0.0  # (B, 2, 4, CELLS, 16): the voice's, then the background's
    source_hidden: Hidden = (None, None)
    post_hidden: Hidden = (None, None)
    tail: Tensor | None = None  # (B, 2, HOP) the last frame's overlap


class Heard(NamedTuple):
    outputs: Tensor  # (B, 2, n) post-filtered, then linear; one hop late
    gates: Tensor  # (hops, B, SCALARS) the post-filter's logits
    story: Tensor  # (blocks, B, STORY) logits
    share: Tensor  # (blocks, B, BANDS) logits of the voice's share of each band: an aid to training only


def _fit(a: tuple[Tensor, ...], b: tuple[Tensor, ...]) -> Tensor:
    """trace(A adj(B)): small when both point the same way."""
    return (a[0] * b[1] + a[1] * b[0] - 2 * (a[2] * b[2] + a[3] * b[3])).clamp(min=1e-6)


def spectra(frames: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.rfft(frames))


class LiveModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.source = Network(layout.SOURCE_MODEL, _SOURCE_STARTS)
        self.post = Network(layout.POST_FILTER, {layout.VOICE_MASK: 1.0, layout.BACKGROUND_MASK: -1.0})
        for name in ("WINDOW", "SHORT_WINDOW", "SYNTHESIS"):
            self.register_buffer(name.lower(), torch.from_numpy(getattr(layout, name)), persistent=False)
        diffuse = torch.stack(
            [torch.ones(BINS), torch.ones(BINS), torch.tensor(layout.DIFFUSE), torch.zeros(BINS)]
        )
        self.register_buffer("diffuse", diffuse.unflatten(-1, (CELLS, -1)), persistent=False)

    # The parts that are worth fusing on a GPU.
    FUSED = ("observe", "drive", "maximise", "filtered", "post_features", "masked", "advance")

    def arrays(self) -> dict:
        return self.source.arrays("source.") | self.post.arrays("post.")

    def frames(self, sound: Tensor, hop: int) -> Tensor:
        """(B, ..., LEAD + n) to windowed frames, (n / hop, B, ..., FRAME)."""
        return (sound.unfold(-1, FRAME, hop).movedim(-2, 0) * self.window).contiguous()

    def observe(
        self, y: Tensor, short: Tensor, hints: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Record, Tensor, Tensor]:
        """One block's features. y: (B, 2, BINS + 1, 2); short: the last two hops' short spectra."""
        correlations, projector, blind, recent, slow = state
        y = y[..., :BINS, :]
        yy = outer(y)
        total = yy[:, 0] + yy[:, 1] + TINY
        recent = recent + layout.RECENT_RATE * (total - recent)
        voice = project(projector, y)
        voice_power, rest_power = power(voice), power(y[:, 0] - voice)
        here = (yy / total[:, None]).unbind(1)
        memories = [*correlations.flatten(-2).unbind(1), blind[:, 0], blind[:, 2]]
        units = [unit_trace(c, layout.SPREAD) for c in memories]
        residuals = [_fit(here, unit) for unit in units]
        spreads = [LOG_SCALE * torch.log(0.5 * _fit(unit, unit)) for unit in units]
        fits = [spread - 2 * LOG_SCALE * torch.log(r) for spread, r in zip(spreads, residuals, strict=True)]
        cues = [fits[0] - fits[1], ratio(voice_power, rest_power), ratio(total, recent)]
        rows = [total, yy[:, 0], voice_power, rest_power, *(r * total for r in residuals), cues[0] * total]
        rows += [torch.log(total), *(c[:, 0] + c[:, 1] for c in memories[:2])]
        rows += [*fits, *spreads, here[0] - here[1], 2 * here[2], 2 * here[3], *cues[1:], cues[2].abs()]
        rows += [LOG_SCALE * torch.log(_fit(*units[:2])), LOG_SCALE * torch.log(_fit(*units[2:]))]
        means = self.source.pool(torch.stack(rows, 1)).unbind(1)
        band = means[0]
        slow = slow + layout.SLOW_RATE * (band - slow)
        features = [ratio(band, slow.mean(-1, keepdim=True)), ratio(band, slow)]
        features += [ratio(means[i], means[1]) for i in (2, 3)] + [ratio(m, band) for m in means[4:8]]
        features += [means[8] / band, LOG_SCALE * (means[9] - torch.log(band))]
        features += [LOG_SCALE * torch.log(m + 1e-3) for m in means[10:12]] + list(means[12:])
        features += [ratio(self.source.pool(power(s[:, :SHORT_BINS])), slow) for s in short]
        features += [hints[:, i, None].expand_as(band) for i in (0, 1)]
        chain = [yy * torch.rsqrt(recent)[:, None] + TINY]
        for stage, rate in zip(blind.unbind(1), layout.BLIND_RATES, strict=True):
            chain.append(stage + rate * (chain[-1] - stage))
        record = Record(
            torch.stack(features, -1),
            torch.stack(cues, 1),
            yy / recent[:, None],
            torch.stack(units[3], 1),
            slow,
        )
        return record, torch.stack(chain[1:], 1), recent

    def drive(self, controls: Tensor, record: Record) -> tuple[Tensor, Tensor]:
        """Equation 11 as a recursion: how much of each correlation is kept, and what is added to it."""
        forget = torch.sigmoid(controls[..., layout.VOICE_FORGET : layout.BACKGROUND_FORGET + 1, None, :, :])
        recall = layout.MAX_RECALL * torch.sigmoid(controls[..., layout.RECALL, None, :, :])
        voice, background = (
            (gate(controls, column, record.cues)[..., None, :] * record.frame + TINY).unflatten(
                -1, (CELLS, -1)
            )
            for column in (layout.VOICE_WEIGHT, layout.BACKGROUND_WEIGHT)
        )
        background = background + recall * record.old.unflatten(-1, (CELLS, -1))
        return (1 - layout.MIN_FORGETTING) * (1 - forget), torch.stack([voice, background], -4)

    def maximise(self, controls: Tensor, correlations: Tensor) -> Tensor:
        voice, background = correlations.unbind(-4)
        voice = voice + torch.sigmoid(controls[..., layout.PRIOR, None, :, :]) * self.diffuse
        softness = layout.MIN_SOFTNESS + torch.sigmoid(controls[..., layout.SOFTNESS, :, :])
        return closed_form(
            background.flatten(-2), voice.flatten(-2), softness.expand_as(voice[..., 0, :, :]).flatten(-2)
        )

    def advance(self, outputs: Tensor, record: Record, correlations: Tensor) -> tuple[Tensor, Tensor]:
        """One block of the closed loop."""
        controls = self.source.cells(outputs[..., : layout.SHARE])
        keep, drive = LiveModel.drive(self, controls, record)
        correlations = keep * correlations + drive
        return correlations, LiveModel.maximise(self, controls, correlations)

    @torch.no_grad()
    def listen(self, mix: Tensor, hints: Tensor) -> Record:
        """mix: (B, 2, LEAD + n); hints: (hops, B, 2)."""
        batch, blocks = len(mix), (mix.shape[-1] - LEAD) // BLOCK
        correlations, projector = (
            mix.new_zeros(batch, 2, 4, CELLS, BINS // CELLS),
            mix.new_zeros(batch, 4, BINS),
        )
        blind, recent, slow = (
            mix.new_zeros(batch, 3, 4, BINS),
            mix.new_zeros(batch, BINS),
            mix.new_zeros(batch, BANDS),
        )
        hidden: Hidden = (None, None)
        window = self.window[-SHORT:] * self.short_window
        for t in range(blocks):
            sound = mix[..., t * BLOCK : t * BLOCK + FRAME]
            short = spectra(sound[:, 0, -SHORT - HOP :].unfold(-1, SHORT, HOP) * window).movedim(1, 0)
            state = correlations, projector, blind, recent, slow
            record, blind, recent = self.observe(spectra(sound * self.window), short, hints[2 * t], state)
            outputs, _, hidden = self.source(record.features[None], hidden)
            correlations, projector = self.advance(outputs[0], record, correlations)
            slow = record.slow
            if t == 0:
                whole = Record(*(part.new_empty(blocks, *part.shape) for part in record))
            torch._foreach_copy_([part[t] for part in whole], list(record))
        return whole

    def filtered(self, projector: Tensor, y: Tensor) -> Tensor:
        """Each block's filter serves two hops."""
        voice = project(projector[:, None], y[..., :BINS, :].unflatten(0, (-1, 2))).flatten(0, 1)
        return functional.pad(voice, (0, 0, 0, 1))

    def post_features(self, y: Tensor, voice: Tensor, slow: Tensor, hints: Tensor) -> tuple[Tensor, Tensor]:
        """y: (hops, B, 2, SHORT_BINS + 1, 2). Returns features, and cues (hops, B, 2, SHORT_BINS)."""
        y, voice, slow = y[..., :SHORT_BINS, :], voice[..., :SHORT_BINS, :], slow.repeat_interleave(2, 0)
        first, second, re, im = outer(y).unbind(-2)
        voice_power, rest_power = power(voice), power(y[:, :, 0] - voice)
        balance, shape = ratio(voice_power, rest_power), LOG_SCALE * torch.log(voice_power + TINY)
        rows = [first, voice_power, rest_power, second, re, im, balance, shape, torch.log(first + TINY)]
        first, voice_power, rest_power, second, re, im, *means = self.post.pool(torch.stack(rows, 2)).unbind(
            2
        )
        both, height = first + second + TINY, LOG_SCALE * torch.log(voice_power + TINY)
        features = [ratio(first, slow.mean(-1, keepdim=True)), ratio(first, slow)]
        features += [
            ratio(voice_power, first),
            ratio(rest_power, first),
            ratio((both - 2 * re).clamp(min=0), both),
        ]
        features += [(first - second) / both, 2 * im / both, means[0], means[1] - height]
        features += [LOG_SCALE * (means[2] - torch.log(first + TINY))]
        features += [hints[..., i, None].expand_as(first) for i in (0, 1)]
        peaks = shape - height[..., self.post.band_of_cell].repeat_interleave(SHORT_BINS // CELLS, -1)
        return torch.stack(features, -1), torch.stack([balance, peaks], 2)

    def masked(self, controls: Tensor, cues: Tensor, scalars: Tensor, first: Tensor, voice: Tensor) -> Tensor:
        """The post-filtered and the linear output, (hops, B, 2, SHORT_BINS + 1, 2)."""
        own, other = (
            functional.pad(gate(controls, column, cues), (0, 1))[..., None]
            for column in (layout.VOICE_MASK, layout.BACKGROUND_MASK)
        )
        outputs = torch.stack([own * voice + other * (first - voice), voice], 2)
        passing = torch.sigmoid(scalars[..., layout.PASS : layout.LINEAR_PASS + 1, None, None])
        return outputs + passing * (first[:, :, None] - outputs)

    def replay(self, mix: Tensor, hints: Tensor, record: Record, carry: Carry) -> tuple[Heard, Carry]:
        """A stretch of what `listen` recorded. mix: (B, 2, LEAD + n)."""
        outputs, story, source_hidden = self.source(record.features, carry.source_hidden)
        controls = self.source.cells(outputs[..., : layout.SHARE])
        correlations = Recursion.apply(*self.drive(controls, record), carry.correlations)
        frames = self.frames(mix, HOP)
        voice = self.filtered(self.maximise(controls, correlations), spectra(frames))
        voice = spectra(torch.fft.irfft(torch.view_as_complex(voice))[..., -SHORT:] * self.short_window)
        short = spectra(frames[..., -SHORT:] * self.short_window)
        features, cues = self.post_features(short, voice.detach(), record.slow, hints)
        message = outputs[..., layout.MESSAGE :].repeat_interleave(2, 0)
        masks, scalars, post_hidden = self.post(torch.cat([features, message], -1), carry.post_hidden)
        cleaned = self.masked(self.post.cells(masks[..., :8]), cues, scalars, short[:, :, 0], voice)
        pieces = torch.fft.irfft(torch.view_as_complex(cleaned))[..., : len(self.synthesis)] * self.synthesis
        tails = functional.pad(pieces[..., HOP:], (0, 2 * HOP - len(self.synthesis)))
        before = torch.zeros_like(tails[0]) if carry.tail is None else carry.tail
        sound = (pieces[..., :HOP] + torch.cat([before[None], tails[:-1]])).permute(1, 2, 0, 3).flatten(2)
        hiddens = [(full.detach(), band.detach()) for full, band in (source_hidden, post_hidden)]
        carry = Carry(correlations[-1].detach().clone(), hiddens[0], hiddens[1], tails[-1].detach().clone())
        return Heard(sound, scalars, story[..., : layout.STORY], outputs[..., layout.SHARE]), carry
