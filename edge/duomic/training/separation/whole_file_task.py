"""The whole-file source model in PyTorch, trained through unrolled EM on pairs of steady sources."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from duomic.separation.layout import BINS, BLOCK, FRAME, LOG_SCALE, TINY, WHOLE_FILE
from duomic.separation.whole_file.features import LOOKAHEAD_FRAMES, MEAN_POWER_FLOOR, Features
from duomic.training.rooms import Room, pick
from duomic.training.separation.band_network import Network, gate, ratio
from duomic.training.separation.cleaner import spectra
from duomic.training.separation.spatial import closed_form, outer, power, project
from duomic.training.separation.timeline import heard
from duomic.training.sounds import Sounds, gain, rms

FRAMES = 128  # in an example: 8 s
ITERATIONS = 3  # with the network, after a blind start


def _shifted(x: Tensor, frames: int) -> Tensor:
    """Frame t + `frames` in place of frame t; the ends repeat."""
    return x[(torch.arange(len(x), device=x.device) + frames).clamp(0, len(x) - 1)]


class WholeFileModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = Network(WHOLE_FILE, {0: -1.0, 1: -1.0, 2: -1.0})

    def arrays(self) -> dict:
        return self.network.arrays()

    def observe(self, source: Tensor, others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Powers (T, B, BINS) to features, per-bin cues, and the power that a weight is divided by."""
        mixture = source + others
        mean_mixture = mixture.mean(0)
        smoothed = [x + _shifted(x, -1) + _shifted(x, 1) for x in (source, others)]
        cues = torch.stack([ratio(source, others), ratio(*smoothed), ratio(mixture, mean_mixture)], 2)
        rows = torch.stack([source, others, *cues.unbind(2), torch.log(source + TINY)], 2)
        source, others, sir, smoothed_sir, mixture_rise, log_source = self.network.pool(rows).unbind(2)
        mean_source = source.mean(0)
        rise, others_rise = ratio(source, mean_source), ratio(others, others.mean(0))
        following, later = LOOKAHEAD_FRAMES
        features = Features(
            level=ratio(source, mean_source.mean(-1, keepdim=True)),
            rise=rise,
            others_rise=others_rise,
            sir=ratio(source, others),
            bin_sir=sir,
            bin_smoothed_sir=smoothed_sir,
            bin_mixture_rise=mixture_rise,
            flatness=LOG_SCALE * (log_source - torch.log(source + TINY)),
            rise_next=_shifted(rise, following),
            rise_later=_shifted(rise, later),
            others_rise_next=_shifted(others_rise, following),
            others_rise_later=_shifted(others_rise, later),
        )
        return torch.stack(list(features), -1), cues, mixture + MEAN_POWER_FLOOR * mean_mixture + TINY

    def weigh(self, outputs: Tensor, cues: Tensor, scale: Tensor) -> Tensor:
        return (gate(self.network.cells(outputs[..., :4]), 0, cues) + 1e-6) / scale

    def forward(self, powers: Tensor) -> Tensor:
        """(T, B, 2, BINS) to precisions of that shape."""
        features, cues, scale = self.observe(powers.flatten(1, 2), powers.flip(2).flatten(1, 2))
        return self.weigh(self.network(features)[0], cues, scale).view_as(powers)


def _maximise(precisions: Tensor, y: Tensor) -> Tensor:
    """The M-step. y: (T, B, 2, BINS, 2). Returns both sources at the first microphone, in that shape."""
    c1, c2 = (precisions[:, :, :, None] * outer(y)[:, :, None]).mean(0).unbind(1)
    first = project(closed_form(c1, c2, 1e-4), y)
    return torch.stack([first, y[:, :, 0] - first], 2)


def _blind(sources: Tensor) -> Tensor:
    """Precisions from one loudness for each frame, the same in every bin."""
    powers = power(sources)
    return (powers.mean(-1, keepdim=True) + 1e-6).rsqrt().expand_as(powers)


def _error(sources: Tensor, truth: Tensor) -> Tensor:
    """(B,) dB: half for the plain error, half for what leaks in from the other source."""
    error, wanted, other = sources - truth, power(truth).sum((0, 3)), truth.flip(2)
    re = (error * other).sum((0, 4))
    im = (error[..., 1] * other[..., 0] - error[..., 0] * other[..., 1]).sum(0)
    leak = ((re.square() + im.square()) / (power(other).sum(0) + TINY)).sum(-1)
    return 5 * (
        torch.log10(power(error).sum((0, 3)) / wanted + 1e-3) + torch.log10(leak / wanted + 3e-4)
    ).mean(1)


class WholeFileTask:
    name = "whole-file"
    batches = 8
    steps = 4 * batches  # each example is used at two balances, with its microphones both ways round

    def __init__(self) -> None:
        self.model, self.maximise, self.error = WholeFileModel(), _maximise, _error

    def fuse(self) -> None:
        for owner, name in (
            (self.model, "observe"),
            (self.model, "weigh"),
            (self, "maximise"),
            (self, "error"),
        ):
            setattr(owner, name, torch.compile(getattr(owner, name), dynamic=False))

    @staticmethod
    def example(sounds: Sounds, rng: np.random.Generator) -> tuple:
        """A talker, and another talker, music or noise: images (2, 2, n), and the level of the hiss."""
        length, room = FRAME + (FRAMES - 1) * BLOCK, Room(rng, typical_t60=0.27)
        kind = pick(rng, ["talk", "music", "noise"], p=[0.4, 0.45, 0.15])
        dry = sounds.talk(rng, length), getattr(sounds, kind)(rng, length)
        images = [
            heard(sound, room.response(room.place(rng, pick(rng, [2, 4]))))[:, :length] for sound in dry
        ]
        images = [image * (gain(rng.normal(0, 3)) / rms(image[0])) for image in images]
        return np.stack(images).astype(np.float16), gain(rng.uniform(-55, -30))

    def losses(self, examples: list[Tensor]) -> Iterator[dict[str, Tensor]]:
        images, hiss = (x.float().chunk(self.batches) for x in examples)
        window = torch.hann_window(FRAME, device=examples[0].device)
        for turn, batch in np.ndindex(4, self.batches):
            sound = images[batch].flip(2) if turn % 2 else images[batch]
            sound = sound * sound.new_tensor([[[0.8]], [[1.25]]]) ** (1 if turn < 2 else -1)
            parts = spectra(sound.unfold(-1, FRAME, BLOCK).movedim(-2, 0) * window)[
                ..., :BINS, :
            ].contiguous()
            truth, y = parts[:, :, :, 0].contiguous(), parts.sum(2)
            noise = torch.Generator(y.device).manual_seed(int(batch))
            y = (
                y
                + torch.randn(y.shape, generator=noise, device=y.device)
                * (28 * hiss[batch])[:, None, None, None]
            )
            if batch == turn:  # a recording with an empty top
                y[..., BINS // 8 * (4 + turn) :, :] = truth[..., BINS // 8 * (4 + turn) :, :] = 0
            sources = y
            for _ in range(2 + 2 * ((batch + 2 * turn) % 8)):  # a start of any quality
                sources = self.maximise(_blind(sources).contiguous(), y)
            errors = []
            for _ in range(ITERATIONS):
                sources = self.maximise(self.model(power(sources.detach())), y)
                errors.append(torch.stack([self.error(sources, order) for order in (truth, truth.flip(2))]))
            yield {
                "first": 0.3 * torch.stack(errors[:-1]).amin(1).mean(),
                "last": errors[-1].amin(0).mean(),
            }
