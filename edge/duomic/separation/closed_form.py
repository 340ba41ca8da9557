"""The two-microphone M-step (Attias, equations 13-19), shared by live and whole-file separation.

A weighted correlation (equation 18) is stored as four float32 rows over the bins:
alpha, gamma, Re beta, Im beta, where beta averages Y1 conj(Y2).

Equations 16-19 solve the generalised eigenproblem of (C2, C1). Source 1, as the microphones hear it, is
P Y, where P projects on the top eigenvector of M = C2 adj(C1); source 2 is Y - P Y. The rows of the
paper's G are the rows of P and of I - P, up to the scales of equation 17. Unlike equation 16, P divides
by neither `a` nor `c`, which vanish at start-up and with a dead microphone.
"""

import math

import numpy as np

from duomic.kernels.jit import f32, inlined, kernel
from duomic.separation.layout import LOADING


@inlined
def unit_trace(c: np.ndarray, k: int, loading: f32) -> tuple[f32, f32, f32, f32]:
    """Bin k at unit trace, so that float32 products neither overflow nor vanish, with a loaded diagonal."""
    scale = f32(1) / (c[0, k] + c[1, k] + f32(1e-30))
    return c[0, k] * scale + loading, c[1, k] * scale + loading, c[2, k] * scale, c[3, k] * scale


@kernel
def closed_form(c1: np.ndarray, c2: np.ndarray, softness: np.ndarray, projector: np.ndarray) -> None:
    """Fill `projector` (6, K) with Re and Im of P11, P12 and P21. P22 is 1 - P11.

    c1, c2: (4, K), weighted by the precisions of sources 1 and 2 (equation 11).
    softness: (K,). 0 gives the exact maximum. 1 gives M / trace(M), which shares a bin between the two
    outputs in proportion to the eigenvalues, and so stays small as they meet. Equal eigenvalues give I / 2.
    """
    for k in range(c1.shape[1]):
        alpha1, gamma1, re1, im1 = unit_trace(c1, k, f32(LOADING))
        alpha2, gamma2, re2, im2 = unit_trace(c2, k, f32(LOADING))
        # M less half its trace is [[d, m12], [m21, -d]]. Equation 19: a = m12, b = -2 conj(d), c = -m21.
        d_re, d_im = f32(0.5) * (alpha2 * gamma1 - alpha1 * gamma2), re2 * im1 - im2 * re1
        m12_re, m12_im = alpha1 * re2 - alpha2 * re1, alpha1 * im2 - alpha2 * im1
        m21_re, m21_im = gamma1 * re2 - gamma2 * re1, gamma2 * im1 - gamma1 * im2
        # A quarter of the discriminant of equation 16, which is real. Its minus root is the top eigenvalue.
        square = d_re * d_re - d_im * d_im + m12_re * m21_re - m12_im * m21_im
        determinant = (alpha1 * gamma1 - re1 * re1 - im1 * im1) * (alpha2 * gamma2 - re2 * re2 - im2 * im2)
        scale = f32(0.5) / math.sqrt(max(square + softness[k] * determinant, f32(1e-12)))
        projector[0, k], projector[1, k] = f32(0.5) + d_re * scale, d_im * scale
        projector[2, k], projector[3, k] = m12_re * scale, m12_im * scale
        projector[4, k], projector[5, k] = m21_re * scale, m21_im * scale
