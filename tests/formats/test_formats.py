"""Files as each released format wrote them. They are never regenerated: later releases must open them."""

import shutil
from pathlib import Path

import numpy as np

from duomic.recognition import phrases
from duomic.separation.mixtures.mixture import Mixture
from duomic.service import settings
from duomic.service.state import Store

ONE = Path(__file__).with_name("1")


def test_a_source_model():
    model = Mixture.load(ONE / "source.npz")
    np.testing.assert_allclose(model.shapes[0], np.linspace(-2, 2, 2049), atol=0.01)
    np.testing.assert_allclose(np.exp(model.log_transitions), [[0.9, 0.1], [0.2, 0.8]], atol=1e-3)


def test_an_enrolled_phrase():
    takes = phrases.load([ONE / "enrolled"])["licht an"]
    assert [len(take) for take in takes] == [20, 30, 40]
    np.testing.assert_allclose(takes[1][0, [0, -1]], [1, 1e-3], rtol=0.01)


def test_settings():
    loaded = settings.load(ONE / "duomic.toml")
    assert (loaded.device.id, loaded.cleaner.strength, loaded.mqtt.port) == ("kitchen", 0.8, 1884)


def test_saved_state(tmp_path):
    shutil.copy(ONE / "state.json", tmp_path)
    store = Store(tmp_path, 1.0)
    assert (store.saved.muted_by, store.saved.strength, store.problems) == ("button", 0.5, {})
