"""Training a separator's network on simulated scenes: repeatable from a seed, and resumable."""

import ctypes
import os
import pickle
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from duomic.errors import DuomicError
from duomic.storage import modelfile
from duomic.storage.files import replacing
from duomic.training.loop import optimise
from duomic.training.sounds import Sounds

LEARNING_RATE, FINE_TUNING_RATE = 3e-3, 6e-4  # for a batch of 48
MIN_STEPS_TO_COMPILE = 500  # compiling takes a minute
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # of glibc's mallopt


class Task(Protocol):
    """A model, the examples that it learns from, and its losses."""

    name: str
    model: Any
    batches: int  # of examples in one round
    steps: int  # that one round yields

    def fuse(self) -> None: ...
    def example(self, sounds: Sounds, rng: np.random.Generator) -> tuple: ...
    def losses(self, examples: list[Tensor]) -> Iterator[dict[str, Tensor]]: ...


class _Examples:
    """Example `index` depends on the seed and the index alone."""

    def __init__(self, make: Callable[..., tuple], sounds: Sounds, seed: int) -> None:
        self.make, self.sounds, self.seed = make, sounds, seed

    def __getitem__(self, index: int) -> tuple:
        return self.make(self.sounds, np.random.default_rng([self.seed, index]))


def _keep_freed_memory() -> None:
    """Otherwise every large tensor is mapped afresh, and page faults take a fifth of each step."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)


def _optimisers(model: Any, rate: float) -> list[Any]:
    """Muon for the hidden matrices, and Adam for biases and the output layers."""
    hidden: list[Tensor] = []
    rest: list[Tensor] = []
    for name, values in model.named_parameters():
        inside = "weight" in name and not any(layer in name for layer in ("head", "scalars"))
        (hidden if inside else rest).append(values)
    return [
        torch.optim.Muon(hidden, rate, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, rate, betas=(0.9, 0.98), weight_decay=0.0),
    ]


def _rounds(examples: _Examples, numbers: range, size: int, device: str) -> Iterator[list[Tensor]]:
    """Each round's examples, simulated in other processes while the round before is learnt."""
    workers = max(len(os.sched_getaffinity(0)) - 1, 1)
    piece = max(n for n in range(1, 9) if size % n == 0)
    loader = DataLoader(
        examples,
        piece,
        sampler=range(numbers.start * size, numbers.stop * size),
        num_workers=workers,
        prefetch_factor=size // piece // workers + 1,
        pin_memory=device == "cuda",
        multiprocessing_context="fork",
        worker_init_fn=lambda _: os.nice(10),  # the loop that feeds the GPU comes first
    )
    pieces = iter(loader)
    for _ in numbers:
        parts = [[x.to(device, non_blocking=True) for x in next(pieces)] for _ in range(size // piece)]
        yield [torch.cat(column) for column in zip(*parts, strict=True)]


def train(
    make: Callable[[], Task],
    corpus: Path,
    checkpoint: Path,
    *,
    steps: int,
    batch: int,
    seed: int,
    minutes: float | None = None,
    start: modelfile.ModelFile | None = None,
) -> tuple[Any, int]:
    """Train to `steps`, or until `minutes` have passed. Returns the model and the steps it has had.

    With `start`, fine-tune that network at a lower learning rate.
    """
    deadline = time.monotonic() + 60 * (minutes or np.inf)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    task, sounds = make(), Sounds(corpus)
    if start:
        restore(task.model, start)
    model = task.model.to(device)
    optimisers = _optimisers(model, (FINE_TUNING_RATE if start else LEARNING_RATE) * (batch / 48) ** 0.25)
    parts, run = [model, *optimisers], {"network": task.name, "seed": seed, "batch": batch}
    done = _resume(checkpoint, run, parts, device) if checkpoint.exists() else 0
    torch.set_float32_matmul_precision("high" if device == "cuda" else "medium")
    if steps - done >= MIN_STEPS_TO_COMPILE:
        task.fuse()
    torch.set_flush_denormal(True)
    _keep_freed_memory()

    numbers = range(done // task.steps, -(-steps // task.steps))
    rounds = _rounds(_Examples(task.example, sounds, seed), numbers, batch * task.batches, device)
    losses = (each for examples in rounds for each in task.losses(examples))
    for done in optimise(model, optimisers, losses, steps=numbers.stop * task.steps, done=done):  # noqa: B020
        if done % task.steps == 0:
            with replacing(checkpoint) as scratch:
                torch.save(
                    {"run": run, "done": done, "parts": [part.state_dict() for part in parts]}, scratch
                )
            if time.monotonic() > deadline:
                break
    return model, done


def restore(model: Any, stored: modelfile.ModelFile) -> Any:
    """Give a model on the CPU the weights of a file."""
    for name, view in model.arrays().items():  # these share the parameters' memory
        view[...] = stored.array(name, view.shape)
    return model


def _resume(checkpoint: Path, run: dict, parts: list[Any], device: str) -> int:
    """Load the checkpoint into `parts`, and return its step."""
    try:
        saved = torch.load(checkpoint, map_location=device)
        if saved["run"] != run:
            raise DuomicError(f"{checkpoint} continues another run, {saved['run']}: match it or remove it")
        for part, state in zip(parts, saved["parts"], strict=True):
            part.load_state_dict(state)
        return saved["done"]
    except (EOFError, KeyError, RuntimeError, pickle.UnpicklingError) as error:
        raise DuomicError(f"{checkpoint} is damaged: remove it to start again") from error
