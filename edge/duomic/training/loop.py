"""The training loop for all networks: warm-up, linear decay and gradient clipping."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

WARM_UP_STEPS = 60
DECAY_SHARE = 0.45  # the last part of training, over which the learning rate falls linearly to 0
_REPORT_STEPS = 72  # over which the losses shown are averaged


def optimise(
    model: Any,
    optimisers: list[Any],
    losses: Iterable[dict[str, Tensor]],
    *,
    steps: int,
    done: int = 0,
    minutes: float | None = None,
) -> Iterator[int]:
    """Take one step on the sum of each dictionary of `losses`, and yield the steps done so far.

    Each optimiser's `lr` at construction is its peak. With `minutes`, the schedule also ends by then.
    """
    started, history = time.monotonic(), []
    with tqdm(total=steps, initial=done, unit="step", mininterval=2) as bar:
        for named in losses:
            progress = max(done / steps, (time.monotonic() - started) / (60 * minutes) if minutes else 0)
            scale = max(min((done + 1) / WARM_UP_STEPS, 1, (1 - progress) / DECAY_SHARE), 0)
            values = torch.stack(list(named.values()))
            _step(model, optimisers, values.sum(), scale)
            history.append(values.detach())
            if len(history) == _REPORT_STEPS:
                means = torch.stack(history).nanmean(0).tolist()
                bar.set_postfix(dict(zip(named, means, strict=True)), refresh=False)
                history.clear()
            bar.update()
            yield (done := done + 1)
            if done >= steps or progress >= 1:
                break


def _step(model: Any, optimisers: list[Any], loss: Tensor, scale: float) -> None:
    model.zero_grad()
    loss.backward()
    for values in model.parameters():
        if values.grad is not None:
            values.grad.nan_to_num_(0, 0, 0)  # one degenerate example must not end a run
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    for optimiser in optimisers:
        optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * scale
        optimiser.step()
