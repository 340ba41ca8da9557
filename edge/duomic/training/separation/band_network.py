"""The trainable form of `duomic.separation.band_network`. Tensors are time-major."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from duomic.separation.layout import BAND_CELLS, BANDS, CELLS, LOG_SCALE, SCALARS, SQUEEZE, TINY, Shape
from duomic.training.separation.recurrence import Recurrent

Hidden = tuple[Tensor, Tensor] | tuple[None, None]


def ratio(a: Tensor, b: Tensor) -> Tensor:
    """A log ratio of powers, floored at -70 dB."""
    return LOG_SCALE * torch.log((a + TINY) / (b + TINY) + 1e-7)


def _neighbours(x: Tensor) -> Tensor:
    """(..., BANDS, n) to (..., BANDS, 3n): each band beside the ones below and above it."""
    padded = functional.pad(x, (0, 0, 1, 1))
    return torch.cat([padded[..., :-2, :], x, padded[..., 2:, :]], -1)


class Network(nn.Module):
    """Layers shared by all bands, around one recurrent layer that sees every band."""

    def __init__(self, shape: Shape, biases: dict[int, float] | None = None) -> None:
        """`biases` are initial values for some output columns; the rest start at 0."""
        super().__init__()
        inputs, band_size, full_size, outputs = shape
        self.encode, self.blend = nn.Linear(3 * inputs, band_size), nn.Linear(3 * band_size, band_size)
        self.place = nn.Parameter(0.1 * torch.randn(BANDS, band_size))
        self.squeeze, self.gather = (
            nn.Linear(2 * band_size, SQUEEZE),
            nn.Linear(BANDS // 2 * SQUEEZE, full_size),
        )
        self.full, self.band = Recurrent(full_size, full_size), Recurrent(band_size, band_size)
        self.scatter, self.spread = (
            nn.Linear(full_size, BANDS // 2 * SQUEEZE),
            nn.Linear(SQUEEZE, 2 * band_size),
        )
        self.broadcast, self.scalars = nn.Linear(full_size, band_size), nn.Linear(full_size, SCALARS)
        self.decode, self.head = nn.Linear(band_size, band_size), nn.Linear(band_size, outputs)
        with torch.no_grad():
            for layer, longest in ((self.full, 4.5), (self.band, 2.5)):  # a range of time constants
                layer.bias_hh_l0.view(3, -1)[1] = torch.linspace(-1, longest, layer.hidden_size)
            self.head.weight *= 0.3
            self.head.bias.zero_()
            for column, start in (biases or {}).items():
                self.head.bias[column] = start
        band_of_cell = torch.from_numpy(np.repeat(np.arange(BANDS), BAND_CELLS))
        members = functional.one_hot(band_of_cell).float()  # (CELLS, BANDS)
        self.register_buffer("band_of_cell", band_of_cell, persistent=False)
        self.register_buffer("averaging", members / members.sum(0), persistent=False)

    def pool(self, bins: Tensor) -> Tensor:
        """(..., K) to each band's mean, (..., BANDS)."""
        return bins.unflatten(-1, (CELLS, -1)).mean(-1) @ self.averaging

    def cells(self, bands: Tensor) -> Tensor:
        """(..., BANDS, n) to (..., n, CELLS, 1), which broadcasts over each cell's bins."""
        return (bands.transpose(-1, -2) @ (self.averaging.T > 0).float())[..., None]

    def forward(self, features: Tensor, hidden: Hidden = (None, None)) -> tuple[Tensor, Tensor, Hidden]:
        """(T, B, BANDS, inputs) to (T, B, BANDS, outputs), (T, B, SCALARS) and the next hidden state."""
        x = torch.relu(self.encode(_neighbours(features)) + self.place)
        x = x + torch.relu(self.blend(_neighbours(x)))
        pairs = x.reshape(*x.shape[:2], BANDS // 2, -1)
        summary, full = self.full(torch.relu(self.gather(self.squeeze(pairs).flatten(2))), hidden[0])
        context = self.spread(self.scatter(summary).unflatten(-1, (-1, SQUEEZE)))
        x = x + context.view_as(x) + self.broadcast(summary)[:, :, None]
        tracked, band = self.band(x.flatten(1, 2), hidden[1])
        x = torch.relu(self.decode(tracked.view_as(x)) + x)
        return self.head(x), self.scalars(summary), (full, band)

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """The weights under the names that a model file uses. Each matrix is (outputs, inputs)."""
        named = {"place": self.place}
        for name, layer in self.named_children():
            if isinstance(layer, Recurrent):
                for part, suffix in (("input", "ih_l0"), ("state", "hh_l0")):
                    named[f"{name}_{part}.weight"] = getattr(layer, f"weight_{suffix}")
                    named[f"{name}_{part}.bias"] = getattr(layer, f"bias_{suffix}")
            else:
                named |= {f"{name}.weight": layer.weight, f"{name}.bias": layer.bias}
        return {prefix + name: values.detach().cpu().numpy() for name, values in named.items()}


def gate(controls: Tensor, column: int, cues: Tensor) -> Tensor:
    """Sigmoid of a band's bias plus its slopes times each bin's cues.

    controls: (..., outputs, CELLS, 1), cues: (..., n, K). Returns (..., K).
    """
    slopes = controls[..., column + 1 : column + 1 + cues.shape[-2], :, :]
    logit = controls[..., column, :, :] + (slopes * cues.unflatten(-1, (CELLS, -1))).sum(-3)
    return torch.sigmoid(logit).flatten(-2)
