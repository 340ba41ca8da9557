"""Trains the command network in PyTorch, on examples that are mixed afresh for every step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from duomic.recognition.model import CHANNELS, EMBEDDING, PAUSE, TAPS, NetworkWeights, outputs
from duomic.recognition.ratemap import BANDWIDTHS_HZ, SILENCE
from duomic.recognition.spotting.acoustic_model import PEAK_DECAY, RANGE, STRIDE
from duomic.training.commands.augmentation import FeatureBank
from duomic.training.commands.forced_alignment import UNLABELLED
from duomic.training.loop import optimise

_FRAMES = 204  # in an example
_DILATIONS = (1, 1, 1, 2, 2, 2, 3, 3, 2, 1, 1)
_SPOTTING_AHEAD = (1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1)  # 100 ms in all, for a prompt answer
_BEL = float(np.log(10))
_SHARPNESS = 16  # turns the embedding's cosines into logits


class Banks(NamedTuple):
    words: FeatureBank
    talk: FeatureBank
    noise: FeatureBank  # music too
    hiss: FeatureBank


class AcousticNet(nn.Module):
    """`AcousticModel` without its delay, and with batch normalisation that is folded in on export."""

    def __init__(self, states: int, two_talkers: bool) -> None:
        super().__init__()
        width = 128 if two_talkers else 160
        self.two_talkers = two_talkers
        aheads = [dilation * (TAPS // 2) for dilation in _DILATIONS] if two_talkers else _SPOTTING_AHEAD
        self.timing = list(zip(_DILATIONS, aheads, strict=True))
        self.input_layer = nn.Linear(2 * STRIDE * CHANNELS, width)
        self.depthwise = nn.ParameterList(torch.randn(width, 1, TAPS, 1) / TAPS**0.5 for _ in self.timing)
        self.pointwise = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in self.timing)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in self.timing)
        self.output_layer = nn.Linear(width, outputs(states, two_talkers))
        for norm in self.norms:
            nn.init.constant_(norm.weight, 0.3)

    def forward(self, power: Tensor) -> Tensor:
        """(batch, frames, CHANNELS) to (batch, steps, outputs). Every dilation divides the steps."""
        fall = torch.arange(power.shape[1], device=power.device) * -np.log(PEAK_DECAY)
        peak = (((power.sum(2) + SILENCE).log() + fall).cummax(1).values - fall).exp()
        x = ((power / peak[..., None] + RANGE).log() / 4 + 2).view(len(power), -1, STRIDE * CHANNELS)
        h = self.input_layer(torch.cat((functional.pad(x, (0, 0, 1, -1)), x), 2))
        batch, _, width = h.shape
        for gains, mix, norm, (dilation, ahead) in zip(
            self.depthwise, self.pointwise, self.norms, self.timing, strict=True
        ):
            # Time is folded into rows of `dilation` steps, as CPUs are slow at dilated convolutions.
            padded = functional.pad(h, (0, 0, (TAPS - 1) * dilation - ahead, ahead))
            image = padded.view(batch, -1, dilation, width).permute(0, 3, 1, 2)
            filtered = functional.conv2d(image, gains, groups=width).permute(0, 2, 3, 1).reshape(-1, width)
            h = h + norm(mix(filtered)).relu_().view_as(h)
        return self.output_layer(h)

    @torch.no_grad()
    def weights(self) -> NetworkWeights:
        def matrix(weight: Tensor, bias: Tensor) -> np.ndarray:
            return np.ascontiguousarray(torch.cat((weight.T, bias[None])).cpu().numpy())

        depthwise, pointwise = [], []
        for gains, mix, norm in zip(self.depthwise, self.pointwise, self.norms, strict=True):
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            depthwise.append(gains[:, 0, :, 0].T)
            pointwise.append(matrix(mix.weight * scale[:, None], norm.bias - norm.running_mean * scale))
        input_layer, output_layer = (
            matrix(layer.weight, layer.bias) for layer in (self.input_layer, self.output_layer)
        )
        over_time = torch.stack(depthwise).contiguous().cpu().numpy()
        return NetworkWeights(
            input_layer, over_time, np.stack(pointwise), output_layer, np.array(self.timing), self.two_talkers
        )


class Mixer:
    """Draws noisy examples. Sounds are added as ratemaps, with a random-phase cross term."""

    def __init__(self, banks: Banks, device: torch.device) -> None:
        self.device = device
        self.words, self.talk, self.noise, self.hiss = (
            [torch.from_numpy(a).to(device) for a in t] for t in banks
        )
        self.time = torch.arange(_FRAMES, device=device)
        self.place = torch.linspace(0, 1, CHANNELS, device=device)
        self.beat = torch.tensor((1 + BANDWIDTHS_HZ / 40) ** -0.5, dtype=torch.float32, device=device)

    def uniform(self, count: int, low: float = 0, high: float = 1) -> Tensor:
        return torch.empty(count, 1, 1, device=self.device).uniform_(low, high)

    def gain(self, count: int, low_db: float, high_db: float, chance: float = 1) -> Tensor:
        return 10 ** (self.uniform(count, low_db, high_db) / 10) * (self.uniform(count) < chance)

    def smooth(self, count: int, times: int, channels: int) -> Tensor:
        """Normal values on a coarse grid, spread over an example."""
        coarse = torch.randn(count, 1, times, channels, device=self.device)
        size = (_FRAMES if times > 1 else 1, CHANNELS if channels > 1 else 1)
        return functional.interpolate(coarse, size, mode="bilinear", align_corners=True)[:, 0]

    def crop(
        self,
        bank: list[Tensor],
        count: int,
        colour_db: float,
        lead: Tensor | None = None,
        max_log_tempo: float = 0.2,
    ) -> tuple[Tensor, Tensor]:
        """Power and labels from anywhere, or from `lead` frames before an utterance, at another tempo."""
        power, labels, starts = bank
        tempo = self.uniform(count, -0.2, max_log_tempo).exp()[:, 0]
        if lead is None:
            at = torch.randint(len(power), (count, 1), device=self.device)
        else:
            at = (
                starts[torch.randint(len(starts), (count, 1), device=self.device)]
                - (lead[:, 0] * tempo).long()
            )
        position = self.time * tempo
        frames, share = (at + position.long()) % (len(power) - 1), (position % 1)[..., None]
        colour = (self.smooth(count, 1, 4) + self.smooth(count, 1, 16) * 0.7) * self.uniform(
            count, 0, colour_db
        )
        bels = torch.lerp(power[frames].float(), power[frames + 1].float(), share) + colour / 10
        return (bels * _BEL).exp(), labels[frames].long()

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b + 2 * self.beat * (a * b).sqrt() * torch.empty_like(a).uniform_(0, np.pi).cos()

    def degrade(self, voice: Tensor, background: Tensor) -> Tensor:
        """Add hiss; then, at random, a post-filter, a narrow band, and a masked patch (SpecAugment)."""
        count = len(voice)
        background = background + self.crop(self.hiss, count, 8)[0] * self.gain(count, -55, -15, 0.8)
        mix = self.add(voice, background)
        mask_error = (self.smooth(count, 28, 10) * 1.2).exp()
        share = (voice * mask_error / (voice * mask_error + background + SILENCE)).clamp(min=0.05)
        mix = mix * (share.log() * self.uniform(count, -2, 1.2).clamp(min=0)).exp()
        top, bottom = self.uniform(count, 0.72, 2.5), self.uniform(count, -0.6, 0.15)
        outside = (self.place - top).clamp(min=0) * 30 + (bottom - self.place).clamp(min=0) * 15
        band = (self.place - self.uniform(count)).abs() < self.uniform(count, -0.06, 0.08)
        span = (self.time[:, None] - self.uniform(count, 0, _FRAMES)).abs() < self.uniform(count, -4, 5)
        return mix * (-_BEL * outside).exp() * torch.where(band | span, 0.03, 1)

    def spotting(self, count: int) -> tuple[Tensor, Tensor]:
        """Commands or running speech over anything quieter. Labels: the state, and the senone."""
        crops = (
            self.crop(self.words, count * 5 // 8, 5, max_log_tempo=0.42),
            self.crop(self.talk, count - count * 5 // 8, 5),
        )
        voice, labels = (torch.cat(part) for part in zip(*crops, strict=True))
        background = self.crop(self.noise, count, 7)[0] * self.gain(count, -24, 3, 0.65)
        background += self.crop(self.talk, count, 6)[0] * self.gain(count, -28, -6, 0.3)
        return self.degrade(voice, background), labels

    def two_talkers(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The talker over anything, himself included. Labels: louder, quieter; and whether that is a tie."""
        lead = self.uniform(count, 5, 60)
        voice, labels = self.crop(self.words, count, 3.5, lead)
        again, second = self.crop(self.words, count, 3.5, lead + self.uniform(count, -25, 25))
        kind = self.uniform(count)
        twice, lower = kind < 0.3, self.gain(count, -11, 0)
        lower_db = 10 * lower.log10()
        lower = lower * voice.sum((1, 2), keepdim=True) / again.sum((1, 2), keepdim=True)
        talk = self.crop(self.talk, count, 5)[0] * self.gain(count, -14, 12) * (~twice & (kind < 0.72))
        noise = (
            self.crop(self.noise, count, 7)[0] * self.gain(count, -20, 8) * ((kind > 0.67) & (kind < 0.94))
        )
        mix = self.degrade(self.add(voice, again * lower * twice), talk + noise)
        both = torch.cat((labels[..., :1], torch.where(twice, second, labels)[..., :1]), 2)
        return mix, both, lower_db.flatten() > -2.5


def _entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss of each example. `labels` has one for each frame."""
    labels = labels[:, ::STRIDE]
    flat = logits.flatten(0, 1)
    losses = functional.cross_entropy(flat, labels.flatten(), ignore_index=UNLABELLED, reduction="none")
    return (losses.view_as(labels) * torch.where(labels == PAUSE, 0.5, 1)).mean(1)


def _two_talker_loss(net: AcousticNet, mixer: Mixer, batch: int, states: int) -> Tensor:
    """When the talkers are about as loud, either may be either output."""
    mix, labels, tie = mixer.two_talkers(batch)
    heads = net(mix)[..., : 2 * states].unflatten(2, (2, states)).log_softmax(3)
    labels = labels[:, ::STRIDE]
    pairs = heads.gather(3, labels[:, :, None].expand(-1, -1, 2, -1))  # (batch, steps, output, talker)
    losses = -(pairs * torch.where(labels == PAUSE, 0.5, 1)[:, :, None]).mean(1)
    straight, crossed = losses[:, 0, 0] + losses[:, 1, 1], losses[:, 0, 1] + losses[:, 1, 0]
    return torch.where(tie, torch.minimum(straight, crossed), straight).mean()


def _spotting_loss(net: AcousticNet, mixer: Mixer, batch: int, states: int, senones: Tensor) -> Tensor:
    """Cross-entropy of the states and, at every third step, of the senones, whose centroids are `senones`."""
    mix, labels = mixer.spotting(batch)
    out = net(mix)
    targets = labels[:, :: 3 * STRIDE, 1]
    embedding = out[:, ::3, states + 1 : states + 1 + EMBEDDING][targets != UNLABELLED]
    logits = _SHARPNESS * functional.normalize(embedding) @ functional.normalize(senones).T
    senone_loss = (
        functional.cross_entropy(logits, targets[targets != UNLABELLED], reduction="sum") / targets.numel()
    )
    return _entropy(out[..., : states + 1], labels[..., 0]).mean() + 0.4 * senone_loss


def train(
    banks: Banks, states: int, two_talkers: bool, minutes: float, steps: int, seed: int
) -> NetworkWeights:
    """Stops after `steps` or `minutes`, whichever comes first; the learning rate falls to meet it."""
    torch.manual_seed(seed)
    torch.set_float32_matmul_precision("medium")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    batch = 256 if device.type == "cuda" else 24
    mixer, net = Mixer(banks, device), AcousticNet(states, two_talkers).to(device)
    count = max(int(banks.talk.labels[:, 1].max()), 0) + 1
    centroids = nn.ParameterList([torch.randn(count, EMBEDDING, device=device) / 8])
    model = nn.ModuleList([net, centroids])
    matrices = [net.input_layer.weight, *net.pointwise.parameters()]
    others = [p for p in model.parameters() if all(p is not matrix for matrix in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, lr=0.015, weight_decay=0.02, momentum=0.9),
        torch.optim.AdamW(others, lr=0.005, betas=(0.9, 0.98), weight_decay=0.02, fused=True),
    ]

    def losses() -> Iterator[dict[str, Tensor]]:
        while True:
            if two_talkers:
                yield {"loss": _two_talker_loss(net, mixer, batch, states)}
            else:
                yield {"loss": _spotting_loss(net, mixer, batch, states, centroids[0])}

    done = max(optimise(model, optimisers, losses(), steps=steps, minutes=minutes))
    print(f"trained the network for {done} steps of {batch} examples")
    return net.eval().weights()
