"""How long after the playback its echo is heard: the peak of their whitened cross-correlation."""

import numpy as np

SIZE = 16384  # playback samples in one look
HEARD = 4096  # microphone samples in one look
LONGEST = SIZE - HEARD  # the longest delay: 768 ms
MEMORY = 0.7  # from one look to the next
_WINDOW = np.sqrt(np.hanning(HEARD)).astype(np.float32)


def _whitened(signal: np.ndarray) -> np.ndarray:
    """Bins 35 dB under the mean stay faint, so that a tone's empty bins add no noise."""
    spectrum = np.fft.rfft(signal, SIZE)
    power = spectrum.real**2 + spectrum.imag**2
    spectrum *= 1 / np.sqrt(power + (power.mean() * 3e-4 + 1e-12))
    return spectrum


class DelayFinder:
    def __init__(self) -> None:
        self._cross = np.zeros(SIZE // 2 + 1, np.complex64)
        self._strength = np.zeros(LONGEST, np.float32)

    def clear(self) -> None:
        self._cross[:] = 0

    def look(self, playback: np.ndarray, heard: np.ndarray) -> tuple[float, float]:
        """(SIZE,) and (HEARD,), ending together. Returns the delay in samples, and how far it stands out."""
        self._cross *= MEMORY
        self._cross += _whitened(playback) * _whitened(heard * _WINDOW).conj()
        strength = np.abs(np.fft.irfft(self._cross)[LONGEST::-1])
        self._strength = strength
        peak = 1 + int(strength[1:-1].argmax())
        around = np.sqrt(np.mean(strength[max(peak - 512, 0) : peak + 512] ** 2))
        early, top, late = strength[peak - 1 : peak + 2].tolist()
        fraction = (late - early) / (2 * (max(early, late) + top) + 1e-9)
        return peak + fraction, top / (float(around) + 1e-12)

    def fits(self, delay: float) -> bool:
        """Whether the last look leaves this delay plausible. Music that repeats has several peaks."""
        at = round(delay)
        return bool(self._strength[max(at - 1, 0) : at + 2].max(initial=0) > 0.5 * self._strength.max())
