import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic.dsp import stft
from duomic.dsp.samples import SampleCounter, skipping


@settings(max_examples=30, derandomize=True, deadline=None)
@given(length=st.integers(1, 30000), blocks=st.integers(1, 9), frames=st.integers(1, 12))
def test_analysis_then_synthesis_returns_the_sound_however_it_is_cut(length, blocks, frames):
    x = np.random.default_rng(length).normal(size=(length, 2)).astype(np.float32)
    source = SampleCounter(np.array_split(x, blocks))
    sound = stft.overlap_add(map(stft.spectra, stft.segments(source, frames)))
    np.testing.assert_allclose(np.concatenate(list(source.as_long(skipping(sound, stft.LEAD)))), x, atol=1e-5)
