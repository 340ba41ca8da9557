"""State posteriors when each frame's state depends on the one before (Attias, after equation 3)."""

import numpy as np

from duomic.kernels.jit import f32, kernel

_FLOOR_NATS = -20.0  # below a frame's best state; keeps the recursions clear of subnormal numbers


def forward_backward(
    log_likelihood: np.ndarray, prior: np.ndarray, transitions: np.ndarray, counts: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """The (M, S) posteriors and total log-likelihood. Expected transitions are added to `counts` (S, S)."""
    top = log_likelihood.max(axis=1, keepdims=True)
    emissions = np.exp(np.maximum(log_likelihood - top, _FLOOR_NATS), dtype=f32)
    forward, backward, scales = (
        np.empty_like(emissions),
        np.empty_like(emissions),
        np.empty(len(emissions), f32),
    )
    _recursions(emissions, prior, transitions, forward, backward, scales)
    if counts is not None:
        counts += transitions * (forward[:-1].T @ emissions[1:])
    return forward * backward, float(top.sum(dtype=float) + np.log(scales).sum(dtype=float))


@kernel
def _recursions(
    emissions: np.ndarray,
    prior: np.ndarray,
    transitions: np.ndarray,
    forward: np.ndarray,
    backward: np.ndarray,
    scales: np.ndarray,
) -> None:
    """The scaled recursions. `emissions` holds likelihoods, and is left as likelihood x backward / scale."""
    frames, states = emissions.shape
    for m in range(frames):
        now = forward[m]
        for s in range(states):
            now[s] = f32(0) if m else prior[s]
        for before in range(states if m else 0):
            share = forward[m - 1, before]
            for s in range(states):
                now[s] += share * transitions[before, s]
        total = f32(0)
        for s in range(states):
            now[s] *= emissions[m, s]
            total += now[s]
        scales[m] = total
        for s in range(states):
            now[s] /= total
    for m in range(frames - 1, -1, -1):
        for s in range(states):
            total = f32(1)
            if m + 1 < frames:
                total = f32(0)
                for after in range(states):
                    total += transitions[s, after] * emissions[m + 1, after]
            backward[m, s] = total
        for s in range(states):
            emissions[m, s] *= backward[m, s] / scales[m]
