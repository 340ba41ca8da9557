"""A gated recurrent layer on the device's matrix product: on a CPU, several times quicker than PyTorch's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import dense, panels, sigmoid, tanh


@kernel
def _forward(given: np.ndarray, weights: np.ndarray, states: np.ndarray, gates: np.ndarray) -> None:
    """given, gates: (T, rows, 3 n); states: (1 + T, rows, n). The last third of `given` becomes the news."""
    n = states.shape[2]
    for t in range(len(given)):
        dense(states[t], weights, gates[t])
        for row in range(states.shape[1]):
            x, g, before, after = given[t, row], gates[t, row], states[t, row], states[t + 1, row]
            new, update, recalled = x[2 * n :], g[n:], g[2 * n :]
            for i in range(2 * n):
                g[i] = sigmoid(x[i] + g[i])
            for i in range(n):
                new[i] = tanh(new[i] + g[i] * recalled[i])
                after[i] = new[i] + update[i] * (before[i] - new[i])


@kernel
def _backward(
    back: np.ndarray, slopes: np.ndarray, states: np.ndarray, given: np.ndarray, gates: np.ndarray
) -> None:
    """Replaces `given` and `gates` by the gradients of the input's and of the state's dense layer."""
    rows, n = states.shape[1:]
    direct, through, one = np.zeros((rows, n), f32), np.zeros((rows, n), f32), f32(1)
    for t in range(len(given) - 1, -1, -1):
        for row in range(rows):
            x, g, before, total = given[t, row], gates[t, row], states[t, row], direct[row]
            new, update, recalled = x[2 * n :], g[n:], g[2 * n :]
            for i in range(n):
                slope = slopes[t, row, i] + total[i] + through[row, i]
                reset, kept, news = g[i], update[i], new[i]
                inner = slope * (one - kept) * (one - news * news)
                g[i] = inner * recalled[i] * reset * (one - reset)
                update[i] = slope * (before[i] - news) * kept * (one - kept)
                new[i], recalled[i], total[i] = inner, inner * reset, slope * kept
            for i in range(2 * n):
                x[i] = g[i]
        dense(gates[t], back, through)


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, weight: Tensor, bias: Tensor, start: Tensor | None) -> Tensor:
        given, gates = given.detach().clone(), torch.empty_like(given)
        states = given.new_zeros(len(given) + 1, given.shape[1], weight.shape[1])
        if start is not None:
            states[:1] = start
        weights = panels(torch.cat([weight.T, bias[None]]).numpy())
        _forward(given.numpy(), weights, states.numpy(), gates.numpy())
        context.kept = given, gates, states, weight.detach()
        return states[1:]

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        given, gates, states, weight = context.kept
        back = panels(functional.pad(weight, (0, 0, 0, 1)).numpy())
        _backward(back, *(x.detach().contiguous().numpy() for x in (slopes, states, given, gates)))
        return given, gates.flatten(0, 1).T @ states[:-1].flatten(0, 1), gates.sum((0, 1)), None


class Recurrent(nn.GRU):
    def forward(self, x: Tensor, start: Tensor | None) -> tuple[Tensor, Tensor]:
        if x.is_cuda:
            return super().forward(x, start)
        given = functional.linear(x, self.weight_ih_l0, self.bias_ih_l0)
        states = _Steps.apply(given, self.weight_hh_l0, self.bias_hh_l0, start)
        return states, states[-1:]
