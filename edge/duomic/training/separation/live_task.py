"""What the live model is trained on, and how its output is scored."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from duomic import RATE
from duomic.separation.layout import BINS, BLOCK
from duomic.separation.live.features import BYPASS, COMPETING_TALKER, LINEAR_BYPASS, PRESENCE, VOICE_ACTIVE
from duomic.separation.live.framing import HOP
from duomic.training.separation.cleaner import HISTORY, Carry, LiveModel, Observation, spectra
from duomic.training.separation.scenes import simulate
from duomic.training.separation.spatial import power
from duomic.training.sounds import Sounds

SEGMENT_BLOCKS = 160  # that one gradient step spans: 10 s
SEGMENTS = 12  # in a scene: two minutes
LOSS_HOPS = 20  # over which an error is taken in decibels
_GROUPS = [0, 8, 16, 26, 40, 64, 100, 160, 257]  # bins of the loss's 512-point spectrum
_MEL_BANDS, _MEL_FLOOR = 40, 0.01  # the floor is a share of the voice's mean power in the band


def _mel_filters() -> Tensor:
    """(257, _MEL_BANDS) triangles from 100 Hz up."""
    mel = np.log1p(np.fft.rfftfreq(HOP, 1 / RATE) / 700)
    edges, width = np.linspace(np.log1p(100 / 700), mel[-1], _MEL_BANDS + 2, retstep=True)
    return torch.tensor(1 - abs(mel[:, None] - edges[1:-1]) / width, dtype=torch.float32).clamp(min=0)


_MEL_FILTERS = _mel_filters()


def log_mel_error(output: Tensor, voice: Tensor, weight: Tensor) -> Tensor:
    """The mean error in a recogniser's features, in decibels. Spectra: (B, frames, 257, 2)."""
    got, wanted = (power(x) @ _MEL_FILTERS.to(x.device) for x in (output, voice))
    floor = _MEL_FLOOR * wanted.mean(1, keepdim=True) + 1e-4
    return (weight[..., None] * 10 * torch.log10((got + floor) / (wanted + floor)).abs()).mean()


def distortion(outputs: Tensor, voice: Tensor, mix: Tensor, loss_weight: Tensor) -> Tensor:
    """The loss, in about decibels, for each output. Spectra are (B, outputs or 1, frames, 257, 2).

    Spans in which voice and background are both loud count most. Those with only one of them can gain
    30 dB by bypass or muting everything, so they count less: muting least, as lost words are worst.
    """

    def summed(x: Tensor) -> Tensor:  # (B, outputs, spans, groups)
        x = (x * loss_weight[:, None, :, None]).unflatten(2, (-1, 2 * LOSS_HOPS)).mean(3)
        return torch.stack([x[..., a:b].sum(-1) for a, b in pairwise(_GROUPS)], -1) + 1e-6

    error, wanted, unwanted = summed(power(outputs - voice)), summed(power(voice)), summed(power(mix - voice))
    all_wanted, all_unwanted = wanted.sum(-1), unwanted.sum(-1)
    balance = 10 * torch.log10(all_wanted / all_unwanted)
    weight = 1 - 0.75 * ((balance - 15) / 15).clamp(0, 1) - 0.87 * ((-12 - balance) / 13).clamp(0, 1)
    weight = weight * (all_wanted + all_unwanted) / (all_wanted + all_unwanted + 1e-3)  # not for hiss alone
    weight = weight * loss_weight.unflatten(1, (-1, 2 * LOSS_HOPS)).mean(2)[:, None]
    floor = 1e-4 * wanted + 5e-4 * unwanted
    whole = 10 * torch.log10((error + floor).sum(-1) / all_unwanted)
    floor = floor + 0.01 * wanted + 1e-4 * (all_wanted + 0.2 * all_unwanted)[..., None]
    banded = 10 * torch.log10((error + floor) / (unwanted + floor)).mean(-1)
    got, wanted_magnitude = (power(outputs) + 1e-10) ** 0.25, (power(voice) + 1e-10) ** 0.25
    lost = summed(torch.relu(wanted_magnitude - got).square()).sum(-1) / summed(
        wanted_magnitude.square() + 0.1 * power(mix).sqrt()
    ).sum(-1)
    return (weight * (0.5 * whole + 0.5 * banded + 8 * lost)).mean((0, 2))


class LiveTask:
    """Each round plays some scenes through the closed loop, then learns from them segment by segment."""

    name = "live"
    batches = 6  # in a round
    steps = 2 * batches * SEGMENTS  # each scene is used with its microphones both ways round

    def __init__(self) -> None:
        self.model, self.distortion, self.log_mel_error = LiveModel(), distortion, log_mel_error

    def fuse(self) -> None:
        for name in self.model.FUSED:
            setattr(self.model, name, torch.compile(getattr(self.model, name), dynamic=False))
        self.distortion = torch.compile(distortion, dynamic=False)
        self.log_mel_error = torch.compile(log_mel_error, dynamic=False)

    @staticmethod
    def example(sounds: Sounds, rng: np.random.Generator) -> tuple:
        return tuple(simulate(sounds, rng, SEGMENTS * SEGMENT_BLOCKS * BLOCK))

    def losses(self, examples: list[Tensor]) -> Iterator[dict[str, Tensor]]:
        pcm, voice, place, *rest = examples
        yield from self._losses(pcm, voice[:, 0], place[:, 0], *rest)
        yield from self._losses(pcm.flip(1), voice[:, 1], place[:, 1], *rest)

    def _losses(
        self,
        pcm: Tensor,
        voice: Tensor,
        place: Tensor,
        step: Tensor,
        loss_weight: Tensor,
        labels: Tensor,
        hints: Tensor,
    ) -> Iterator[dict[str, Tensor]]:
        mix, voice = (
            functional.pad(pcm * step.float()[:, None, None], (HISTORY, 0)),
            functional.pad(voice, (HISTORY, 0)),
        )
        hints = hints.transpose(0, 1).contiguous()
        loss_weight = functional.pad(loss_weight, (1, 0), value=1)  # the output is one hop late
        observed, size = self.model.rollout(mix, hints, place), len(mix) // self.batches
        carries = [Carry()] * self.batches
        for segment, batch in np.ndindex(SEGMENTS, self.batches):
            rows, first = slice(batch * size, (batch + 1) * size), segment * SEGMENT_BLOCKS
            hops, span = (
                slice(2 * first, 2 * (first + SEGMENT_BLOCKS)),
                slice(first * BLOCK, HISTORY + (first + SEGMENT_BLOCKS) * BLOCK),
            )
            part = Observation(*(x[first : first + SEGMENT_BLOCKS, rows] for x in observed))
            outputs, carries[batch] = self.model.replay(
                mix[rows, :, span], hints[hops, rows], place[rows], part, carries[batch]
            )
            truth = torch.stack([voice[rows, span].float(), mix[rows, 0, span]], 1)
            counted = loss_weight[rows, hops]
            wanted, mixed = self._spectra(truth[..., HISTORY - HOP : -HOP]).split(1, 1)
            got = self._spectra(outputs.sound)
            final, linear = self.distortion(got, wanted, mixed, counted.repeat_interleave(2, 1))
            speaking = (counted * labels[rows, hops, VOICE_ACTIVE]).repeat_interleave(2, 1)
            entropy, targets = functional.binary_cross_entropy_with_logits, labels[rows, hops].transpose(0, 1)
            clear, sure = self._clear(truth, targets[..., COMPETING_TALKER])
            bypass = outputs.gates[..., BYPASS : LINEAR_BYPASS + 1]
            yield {
                "final": final,
                "linear": linear,
                "mel": self.log_mel_error(got[:, 0], wanted[:, 0], speaking),
                "presence": entropy(outputs.gates[..., PRESENCE], targets[..., VOICE_ACTIVE], counted.T),
                "labels": 3 * entropy(outputs.labels, targets[::2], counted.T[::2, :, None]),
                "bypass": entropy(bypass, clear[..., None].expand_as(bypass), (sure * counted.T)[..., None]),
                "share": entropy(outputs.share, self._share(truth), counted.T[::2, :, None]),
            }

    @staticmethod
    def _spectra(sound: Tensor) -> Tensor:
        """(B, channels, n) to (B, channels, 2 n / HOP, 257, 2), at about unit power for a 0 dB sound."""
        window = torch.hann_window(HOP, device=sound.device) / 222
        return spectra(functional.pad(sound, (HOP // 4, HOP // 4)).unfold(-1, HOP, HOP // 2) * window)

    @staticmethod
    def _clear(truth: Tensor, competing: Tensor) -> tuple[Tensor, Tensor]:
        """(hops, B): whether there is nothing to remove, and whether that is beyond doubt.

        The loss on the sound says this too, but only faintly once a gate is shut.
        """
        level = (truth[:, 1] - truth[:, 0])[:, HISTORY:].unflatten(1, (-1, HOP)).square().mean(2)
        level = functional.max_pool1d(functional.pad(level, (15, 0)), 16, 1).T
        clear, loud = (level < 1e-3) & (competing == 0), level > 0.1
        return clear.float(), (clear | loud).float()

    def _share(self, truth: Tensor) -> Tensor:
        """The voice's share of each band of each block."""
        parts = torch.stack([truth[:, 0], truth[:, 1] - truth[:, 0]], 1)
        bands = self.model.source.pool(power(spectra(self.model.frames(parts, BLOCK)))[..., :BINS])
        return bands[:, :, 0] / (bands.sum(2) + 1e-9)
