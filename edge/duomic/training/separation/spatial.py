"""Differentiable two-microphone algebra. Spectra are (..., microphones, K, 2): real and imaginary parts."""

from typing import Any

import torch
from torch import Tensor

from duomic.separation.layout import LOADING


def power(spectrum: Tensor) -> Tensor:
    return spectrum[..., 0].square() + spectrum[..., 1].square()


def outer(y: Tensor) -> Tensor:
    """(..., 2, K, 2) to the four rows of Y Y^H (equation 18), (..., 4, K)."""
    (re1, im1), (re2, im2) = (microphone.unbind(-1) for microphone in y.unbind(-3))
    rows = [re1 * re1 + im1 * im1, re2 * re2 + im2 * im2, re1 * re2 + im1 * im2, im1 * re2 - re1 * im2]
    return torch.stack(rows, -2)


def unit_trace(c: Tensor, loading: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    alpha, gamma, re, im = c.unbind(-2)
    scale = 1 / (alpha + gamma + 1e-15)
    return alpha * scale + loading, gamma * scale + loading, re * scale, im * scale


def distance(a: tuple[Tensor, ...], b: tuple[Tensor, ...]) -> Tensor:
    """trace(A adj(B)): small when both have the same principal direction."""
    return (a[0] * b[1] + a[1] * b[0] - 2 * (a[2] * b[2] + a[3] * b[3])).clamp(min=1e-6)


def closed_form(c1: Tensor, c2: Tensor, softness: Tensor | float) -> Tensor:
    """`duomic.separation.closed_form` for the first microphone: (..., 4, K) to (..., 4, K)."""
    alpha1, gamma1, re1, im1 = unit_trace(c1, LOADING)
    alpha2, gamma2, re2, im2 = unit_trace(c2, LOADING)
    d_re, d_im = 0.5 * (alpha2 * gamma1 - alpha1 * gamma2), re2 * im1 - im2 * re1
    m12_re, m12_im = alpha1 * re2 - alpha2 * re1, alpha1 * im2 - alpha2 * im1
    m21_re, m21_im = gamma1 * re2 - gamma2 * re1, gamma2 * im1 - gamma1 * im2
    square = d_re * d_re - d_im * d_im + m12_re * m21_re - m12_im * m21_im
    determinant = (alpha1 * gamma1 - re1 * re1 - im1 * im1) * (alpha2 * gamma2 - re2 * re2 - im2 * im2)
    scale = 0.5 * torch.rsqrt((square + softness * determinant).clamp(min=1e-12))
    return torch.stack([0.5 + d_re * scale, d_im * scale, m12_re * scale, m12_im * scale], -2)


def project(projector: Tensor, y: Tensor) -> Tensor:
    """Source 1 at the first microphone, (..., K, 2)."""
    a, b, c, d = projector.unbind(-2)
    (re1, im1), (re2, im2) = (microphone.unbind(-1) for microphone in y.unbind(-3))
    return torch.stack([a * re1 - b * im1 + c * re2 - d * im2, a * im1 + b * re1 + c * im2 + d * re2], -1)


class Recursion(torch.autograd.Function):
    """state[t] = keep[t] * state[t - 1] + drive[t], with a backward pass that is one loop as well."""

    @staticmethod
    def forward(context: Any, keep: Tensor, drive: Tensor, start: Tensor) -> Tensor:
        states = drive.new_empty(len(drive) + 1, *drive.shape[1:])
        states[0] = start
        steps = states.unbind()
        for t, (factor, term) in enumerate(zip(keep, drive, strict=True)):
            torch.addcmul(term, factor, steps[t], out=steps[t + 1])
        context.save_for_backward(keep, states)
        return states[1:]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        keep, states = context.saved_tensors
        total = gradient.clone(memory_format=torch.contiguous_format)
        steps, factors = total.unbind(), keep.unbind()
        for t in range(len(steps) - 1, 0, -1):
            steps[t - 1].addcmul_(factors[t], steps[t])
        return (total * states[:-1]).sum_to_size(keep.shape), total, None
