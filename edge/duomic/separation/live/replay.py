"""Running the live Cleaner over recorded sound, with its delay taken out."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from duomic import RATE
from duomic.dsp.samples import Meter, resampled, skipping
from duomic.separation.live.cleaner import Cleaner


def replay(
    cleaner: Cleaner,
    blocks: Iterable[np.ndarray],
    rate: int = RATE,
    *,
    tv: bool = False,
    states: Counter[str] | None = None,
) -> Iterator[np.ndarray]:
    """(n, 2) microphones in; (n, 2) voice and background out, aligned, as long and at the same rate.

    tv: hold the hint that a TV is playing. states: counts samples by the cleaner's `microphones`.
    """

    def cleaned(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for block in blocks:
            if tv:
                cleaner.hint_tv(len(block) / RATE + 1)
            yield np.stack(cleaner.split(block), axis=1)
            if states is not None:
                states[cleaner.microphones] += len(block)
        yield np.stack(cleaner.split(np.zeros((cleaner.delay + 1, 2), np.float32)), axis=1)

    source = Meter(blocks)
    aligned = skipping(cleaned(resampled(source, rate, RATE, 2)), cleaner.delay)
    return source.as_long(resampled(aligned, RATE, rate, 2))
