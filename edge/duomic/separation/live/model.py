"""Reading the file that holds the live cleaner's two networks."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from duomic.separation.layout import network_settings
from duomic.separation.live.features import PLACE_RECALL, PLACE_RECALL_START, SOURCE, SOURCE_MODEL
from duomic.storage import modelfile
from duomic.storage.modelfile import ModelFile

SHIPPED = modelfile.SHIPPED / "live.npz"


def load(path: Path) -> ModelFile:
    model = modelfile.load(path, "network")
    model.require(**network_settings("live"))
    return model if uses_places(model) else _with_place_inputs(model)


def uses_places(model: ModelFile) -> bool:
    """False for a network that was trained before the room memory existed."""
    return bool(model.settings.get("places"))


def _with_place_inputs(model: ModelFile) -> ModelFile:
    """The same network, with zero weights on the features that describe the recalled place."""
    size, outputs, old = SOURCE_MODEL.band_size, SOURCE_MODEL.outputs, SOURCE.place_recalled
    encode = model.array("source.encode.weight", (size, 3 * old)).reshape(size, 3, old)
    weight = model.array("source.head.weight", (outputs, size)).copy()
    bias = model.array("source.head.bias", (outputs,)).copy()
    weight[PLACE_RECALL], bias[PLACE_RECALL] = 0, PLACE_RECALL_START
    arrays = {
        "source.encode.weight": np.pad(encode, ((0, 0), (0, 0), (0, len(SOURCE) - old))).reshape(size, -1),
        "source.head.weight": weight,
        "source.head.bias": bias,
    }
    return replace(model, arrays=model.arrays | arrays)
