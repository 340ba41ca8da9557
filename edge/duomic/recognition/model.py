"""A command model as stored: whole-word HMMs, a default grammar and, if one was trained, a network."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.storage import modelfile
from duomic.storage.modelfile import ModelFile

CHANNELS = 48
HOP = 160  # samples in a ratemap frame
FRAME_S = HOP / RATE
ANALYSIS = {"version": 1, "rate": RATE, "channels": CHANNELS, "hop": HOP}
SHIPPED = ("grid", "home")
PAUSE = 0  # the state before, between and after words
TAPS = 5  # of each depthwise filter
EMBEDDING = 64  # size of the network's phonetic embedding

Lexicon = dict[str, np.ndarray]  # word -> its states, in order


@dataclass(frozen=True)
class Mixtures:
    """Diagonal Gaussians, the same number for each state."""

    means: np.ndarray  # (features, components, states)
    deviations: np.ndarray  # likewise
    log_weights: np.ndarray  # (components, states)


@dataclass(frozen=True, eq=False)
class NetworkWeights:
    """A time-depth separable convolutional network. The last row of each matrix is its bias."""

    input_layer: np.ndarray  # (4 CHANNELS + 1, width)
    depthwise: np.ndarray  # (blocks, TAPS, width)
    pointwise: np.ndarray  # (blocks, width + 1, width)
    output_layer: np.ndarray  # (width + 1, outputs)
    timing: np.ndarray  # (blocks, 2): each block's dilation, and the steps that it looks ahead
    # True: outputs are the states of the louder talker, then of the quieter.
    # False: the states, then a garbage class for other speech, then the embedding.
    two_talkers: bool


@dataclass(frozen=True)
class CommandModel:
    lexicon: Lexicon
    mixtures: Mixtures
    grammar: str
    network: NetworkWeights | None = None
    credit: str = ""
    name: str = field(default="", compare=False)
    room_mixtures: Mixtures | None = (
        None  # the same states, for reverberant speech with its spectrum equalised
    )

    @property
    def states(self) -> int:
        return self.mixtures.log_weights.shape[1]

    @property
    def rejects(self) -> bool:
        """Whether it has a garbage class, which spotting and enrolment need."""
        return self.network is not None and not self.network.two_talkers


def allocate_states(sizes: dict[str, int]) -> Lexicon:
    """Give each word its own run of states, after the pause."""
    ends = np.cumsum([PAUSE + 1, *sizes.values()])
    return {word: np.arange(ends[i], ends[i + 1], dtype=np.int32) for i, word in enumerate(sizes)}


def save(path: Path, model: CommandModel) -> None:
    settings = {**ANALYSIS, "words": list(model.lexicon), "grammar": model.grammar}
    arrays = {"sizes": np.array([len(states) for states in model.lexicon.values()])}
    for prefix, mixtures in (("", model.mixtures), ("room_", model.room_mixtures)):
        if mixtures:
            arrays[f"{prefix}means"] = mixtures.means
            arrays[f"{prefix}log_deviations"] = np.log(mixtures.deviations)
            arrays[f"{prefix}log_weights"] = mixtures.log_weights
    if network := model.network:
        settings["two_talkers"] = network.two_talkers
        arrays |= {"filters": network.depthwise, "timing": network.timing}
        layers = {"first": network.input_layer, "mixes": network.pointwise, "last": network.output_layer}
        for name, matrix in layers.items():  # transposed, so that each output has its own scale
            arrays |= {name: matrix[..., :-1, :].swapaxes(-1, -2), f"{name}_bias": matrix[..., -1, :]}
    quantised = frozenset(
        ("means", "log_deviations", "room_means", "room_log_deviations", "first", "mixes", "last")
    )
    modelfile.save(path, ModelFile("commands", settings, model.credit, arrays), int8=quantised)


def load(name: str | Path) -> CommandModel:
    """A shipped model by name, or any model by path."""
    path = Path(name)
    if name in SHIPPED:
        path = modelfile.SHIPPED / f"{name}.npz"
    elif not path.exists():
        raise DuomicError(f"there is no model '{name}': name grid, home or a file from `duomic train`")
    file = modelfile.load(path, "commands")
    file.require(**ANALYSIS)
    words, grammar = file.settings.get("words"), file.settings.get("grammar")
    if not isinstance(words, list) or not all(isinstance(text, str) for text in [grammar, *words]):
        raise DuomicError(f"model {path} is damaged: its words or grammar are missing")
    sizes = file.array("sizes", (len(words),)).astype(int).clip(1)
    states = int(sizes.sum()) + 1
    mixtures = _mixtures(file, "", states)
    room_mixtures = _mixtures(file, "room_", states) if "room_means" in file.arrays else None
    network = _weights(file, states) if "first" in file.arrays else None
    lexicon = allocate_states(dict(zip(words, sizes, strict=True)))
    return CommandModel(lexicon, mixtures, str(grammar), network, file.credit, str(name), room_mixtures)


def _mixtures(file: ModelFile, prefix: str, states: int) -> Mixtures:
    log_weights = file.array(f"{prefix}log_weights", (None, states)).astype(np.float32)
    shape = (2 * CHANNELS, *log_weights.shape)
    means, logs = (
        file.array(prefix + name, shape).astype(np.float32) for name in ("means", "log_deviations")
    )
    return Mixtures(means, np.exp(logs), log_weights)


def outputs(states: int, two_talkers: bool) -> int:
    """Columns of the network's last matrix, in whole vectors of 16."""
    return -(-(2 * states if two_talkers else states + 1 + EMBEDDING) // 16) * 16


def _weights(file: ModelFile, states: int) -> NetworkWeights:
    def matrix(name: str, *shape: int) -> np.ndarray:
        rows, bias = file.array(name, shape).swapaxes(-1, -2), file.array(f"{name}_bias", shape[:-1])
        return np.ascontiguousarray(np.concatenate((rows, bias[..., None, :]), axis=-2), np.float32)

    depthwise = np.ascontiguousarray(file.array("filters", (None, TAPS, None)), np.float32)
    blocks, _, width = depthwise.shape
    timing = np.ascontiguousarray(file.array("timing", (blocks, 2)), np.int64)
    dilation, ahead = timing.T
    if (
        width % 16
        or not ((dilation > 0) & (dilation < 64) & (ahead >= 0) & (ahead < TAPS * dilation - dilation)).all()
    ):
        raise DuomicError(f"model {file.path} is damaged: its network has an impossible shape")
    two_talkers = bool(file.settings.get("two_talkers"))
    input_layer, output_layer = (
        matrix("first", width, 4 * CHANNELS),
        matrix("last", outputs(states, two_talkers), width),
    )
    return NetworkWeights(
        input_layer, depthwise, matrix("mixes", blocks, width, width), output_layer, timing, two_talkers
    )
