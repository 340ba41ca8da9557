"""Training a source model beside scikit-learn, and what a learnt noise gains.

python benchmarks/source_models.py CORPUS [TABLE ...]
"""

import os
import sys
import time
import warnings
from itertools import islice

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import rooms
from sklearn.mixture import GaussianMixture
from whole_file import markdown

from duomic import RATE, DuomicError
from duomic.separation.mixtures import directory, fitting
from duomic.storage import audio
from duomic.tools import learning


def training(corpus, iterations=10):
    """CPU seconds for the same float32 frames, states and iterations, starts included.

    scikit-learn gets log spectra, which suit its Gaussians, and its cheapest start.
    """
    paths = rooms.files(corpus, "speech")
    frames = fitting.gather([audio.read_mono(path)[:, None]] for path in paths[:: len(paths) // 100 + 1])
    logarithms, rows = np.log(frames.power), []
    for states in (32, 128):
        rival = GaussianMixture(
            states,
            covariance_type="diag",
            tol=0,
            reg_covar=1e-2,
            max_iter=iterations,
            init_params="random_from_data",
            random_state=0,
        )
        started = time.process_time()
        list(islice(fitting.iterate(frames, fitting.start(frames, states)), iterations))
        ours = time.process_time() - started
        with warnings.catch_warnings(action="ignore"):  # it has not converged
            rival.fit(logarithms)
        theirs = time.process_time() - started - ours
        rows.append(
            {
                "Frames": len(logarithms),
                "States": states,
                "duomic": round(ours, 2),
                "scikit-learn": round(theirs, 2),
                "Ratio": round(theirs / ours, 1),
            }
        )
    return rows


def learnt_noise(corpus):
    """What `duomic learn` reports for each noise: the live cleaner's SI-SDR on a part it has not heard."""
    rows = []
    for path in rooms.files(corpus, "noise"):
        try:
            learnt = learning.learn(path.stem, audio.read(path, RATE)[0], directory.library())
        except DuomicError:  # too short, or speech
            continue
        trial = learning.trial(learnt, audio.read_mono(audio.PHRASES))
        figures = {"Microphone": trial.microphone, "Before": trial.before, "After": trial.after}
        rows.append({"Noise": path.stem, **{name: round(value, 1) for name, value in figures.items()}})
    return rows


TABLES = {table.__name__: table for table in (training, learnt_noise)}

if __name__ == "__main__":
    for name in sys.argv[2:] or TABLES:
        print(markdown(TABLES[name](sys.argv[1])), flush=True)
