"""Running the live pipeline over recorded sound, with its delay taken out."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from duomic import RATE
from duomic.dsp.samples import SampleCounter, resampled, skipping
from duomic.pipeline import Heard, Pipeline
from duomic.separation.layout import BLOCK


def replay(
    pipeline: Pipeline,
    blocks: Iterable[np.ndarray],
    rate: int = RATE,
    *,
    tv: bool = False,
    observe: Callable[[Heard], None] = lambda _: None,
) -> Iterator[np.ndarray]:
    """(n, 2) microphones in; (n, 2) voice and background out, aligned, as long and at the same rate.

    tv: hold the hint that a TV is playing. observe: called with each of the pipeline's results, just
    before the output that ends with it.
    """

    def cleaned(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for block in chain(blocks, [np.zeros((pipeline.delay + 1, 2), np.float32)]):
            if tv:
                pipeline.cleaner.hint_tv(len(block) / RATE + 1)
            for piece in np.split(block, range(BLOCK, len(block), BLOCK)) if pipeline.wake else [block]:
                observe(heard := pipeline.process(piece))  # a wake takes effect between two calls
                yield np.stack([heard.voice, heard.background]).T

    source = SampleCounter(blocks)
    aligned = skipping(cleaned(resampled(source, rate, RATE, 2)), pipeline.delay)
    return source.as_long(resampled(aligned, RATE, rate, 2))
