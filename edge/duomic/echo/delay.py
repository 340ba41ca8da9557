"""The delay from playback to echo, by generalised cross-correlation with the phase transform (GCC-PHAT)."""

import numpy as np

FAR_SAMPLES = 16384  # of playback in one correlation
MIC_SAMPLES = 4096
MAX_DELAY = FAR_SAMPLES - MIC_SAMPLES  # samples: 768 ms
FORGETTING = 0.7  # of the cross-spectrum, at each update
_WINDOW = np.sqrt(np.hanning(MIC_SAMPLES)).astype(np.float32)


def _whitened(signal: np.ndarray) -> np.ndarray:
    """The phase transform, floored 35 dB under the mean power so that a tone's empty bins add no noise."""
    spectrum = np.fft.rfft(signal, FAR_SAMPLES)
    power = spectrum.real**2 + spectrum.imag**2
    spectrum *= 1 / np.sqrt(power + (power.mean() * 3e-4 + 1e-12))
    return spectrum


class DelayEstimator:
    def __init__(self) -> None:
        self._cross = np.zeros(FAR_SAMPLES // 2 + 1, np.complex64)
        self._correlation = np.zeros(MAX_DELAY, np.float32)

    def reset(self) -> None:
        self._cross[:] = 0

    def update(self, far: np.ndarray, microphone: np.ndarray) -> tuple[float, float]:
        """Take (FAR_SAMPLES,) and (MIC_SAMPLES,) that end together.

        Returns the delay in samples, and the ratio of its peak to the rms of the correlation around it.
        """
        self._cross *= FORGETTING
        self._cross += _whitened(far) * _whitened(microphone * _WINDOW).conj()
        self._correlation = correlation = np.abs(np.fft.irfft(self._cross)[MAX_DELAY::-1])
        peak = 1 + int(correlation[1:-1].argmax())
        around = np.sqrt(np.mean(correlation[max(peak - 512, 0) : peak + 512] ** 2))
        early, top, late = correlation[peak - 1 : peak + 2].tolist()
        fraction = (late - early) / (2 * (max(early, late) + top) + 1e-9)
        return peak + fraction, top / (float(around) + 1e-12)

    def is_plausible(self, delay: float) -> bool:
        """Whether the correlation is high at this delay too. Repetitive music has several peaks."""
        at, correlation = round(delay), self._correlation
        return bool(correlation[max(at - 1, 0) : at + 2].max(initial=0) > 0.5 * correlation.max())
