"""microWakeWord on one stream of sound."""

import json
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.recognition.wake import words
from duomic.storage.files import read_text


class WakeDetector:
    """word: a built-in word, or a microWakeWord model's file. threshold: in place of the model's own."""

    def __init__(self, word: str | Path, threshold: float | None = None) -> None:
        path = words.manifest(word)
        import pymicro_wakeword

        try:
            facts = json.loads(read_text(path))
            weights = path.parent / facts["model"]
            _verify(weights, runtime := next(Path(pymicro_wakeword.__file__).parent.glob("lib/*_c.*")))
            self._model = pymicro_wakeword.MicroWakeWord(
                weights.stem,
                wake_word=facts["wake_word"],
                tflite_model=weights,
                probability_cutoff=float(facts["micro"]["probability_cutoff"]),
                sliding_window_size=int(facts["micro"]["sliding_window_size"]),
                trained_languages=[],
                libtensorflowlite_c_path=runtime,
            )
        except DuomicError:
            raise
        except OSError as error:
            raise DuomicError(f"cannot read {error.filename}: {error.strerror}") from error
        except (KeyError, TypeError, ValueError) as error:
            raise DuomicError(f"{path} is not the manifest of a microWakeWord model") from error
        self._features = pymicro_wakeword.MicroWakeWordFeatures()
        self.name: str = self._model.id  # such as "okay_nabu"
        self.phrase: str = self._model.wake_word  # such as "Okay Nabu"
        self.threshold: float = self._model.probability_cutoff if threshold is None else threshold

    def process(self, voice: np.ndarray) -> float:
        """The highest probability of the word having just been said, over these float32 samples."""
        pcm = (np.clip(voice, -1, 1) * 32767).astype("<i2").tobytes()
        frames = self._features.process_streaming(pcm)
        return max((self._model.process_streaming_prob(frame) or 0.0 for frame in frames), default=0.0)


def _verify(weights: Path, runtime: Path) -> None:
    """pymicro-wakeword crashes the process on a model that the runtime refuses."""
    from pymicro_wakeword.wakeword import TfLiteWakeWord

    weights.open("rb").close()
    library = TfLiteWakeWord(runtime).lib
    if not (model := library.TfLiteModelCreateFromFile(bytes(weights))):
        raise DuomicError(f"{weights} is not a whole TensorFlow Lite model")
    library.TfLiteModelDelete(model)
