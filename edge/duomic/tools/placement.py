"""The set-up check: what to change, from recordings of the quiet room, the TV alone and a person alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from duomic import RATE
from duomic.hardware.channels import ChannelMonitor, levels_db
from duomic.separation.layout import SOUND_SPEED

STEPS_S = {"quiet": 10.0, "tv": 20.0, "voice": 20.0}

AUDIBLE_DB = 5.0  # above the quiet room
CLEAR_DB = 15.0  # a voice this far above the quiet room is not troubled by it
TV_EXCESS_DB = 10.0  # the most that the TV should be above the voice
PEAK_DBFS = (-30.0, -12.0, -3.0)  # of the loudest step: too low, aimed for, too high
IN_LINE_SINE = 0.25  # the least difference between the sines of two directions: 15 degrees, straight ahead
_FRAME = 512  # samples
_BAND_HZ = (500, 7000)
_SINES = np.linspace(-1, 1, 101)


@dataclass(frozen=True)
class Measurement:
    level_db: float  # dBFS that the loudest fifth of the frames exceed
    peak_db: float
    direction_deg: float  # from -90, the first microphone's side, to 90
    faults: dict[str, str]  # of the channels, by code


@dataclass(frozen=True)
class Finding:
    topic: Literal["microphones", "gain", "noise", "tv", "direction"]
    good: bool
    title: str
    advice: str = ""
    gain_change_db: float | None = None


def measure(microphones: np.ndarray, spacing_m: float) -> Measurement:
    """microphones: (n, 2) at 16 kHz."""
    frames = microphones[: len(microphones) // _FRAME * _FRAME].reshape(-1, _FRAME, 2).swapaxes(1, 2)
    monitor, faults = ChannelMonitor(), dict[str, str]()
    for second in np.array_split(microphones, len(microphones) // RATE):
        monitor.update(second)
        faults |= monitor.problems
    level_db = np.quantile(levels_db(frames).max(axis=1), 0.8)
    peak_db = 20 * np.log10(np.quantile(np.abs(frames).max(axis=(1, 2)), 0.99) + 1e-6)  # not one knock's
    return Measurement(float(level_db), float(peak_db), _direction_deg(frames, spacing_m), faults)


def _direction_deg(frames: np.ndarray, spacing_m: float) -> float:
    """GCC-PHAT over onsets, where the direct path has arrived and its reflections have not."""
    hertz = np.fft.rfftfreq(_FRAME, 1 / RATE)
    band = (hertz >= _BAND_HZ[0]) & (hertz <= _BAND_HZ[1])
    spectra = np.fft.rfft(frames * np.hanning(_FRAME))[..., band]  # (frames, 2, bins)
    power = (np.abs(spectra) ** 2).sum(axis=1)
    onsets = (power[1:] > 10 * power[:-1]) & (power[1:] > np.median(power, axis=0))
    phases = np.exp(1j * np.angle(spectra[1:, 1] * spectra[1:, 0].conj()))
    steering = np.exp(-2j * np.pi * np.outer(_SINES * spacing_m / SOUND_SPEED, hertz[band]))
    return float(np.degrees(np.arcsin(_SINES[(steering @ (phases * onsets).sum(axis=0)).real.argmax()])))


def advise(quiet: Measurement, tv: Measurement | None, voice: Measurement) -> list[Finding]:
    """What needs changing comes first. `tv` is None in a room without one."""
    steps = [step for step in (quiet, tv, voice) if step]
    faults = {code: text for step in steps[1:] for code, text in step.faults.items() if code != "clipping"}
    if faults:  # the other measurements mean little then
        return [
            Finding("microphones", False, "A microphone needs attention", text) for text in faults.values()
        ]
    findings = [Finding("microphones", True, "Both microphones work")]
    if voice.level_db < quiet.level_db + AUDIBLE_DB:
        advice = "Move the device nearer to you, and away from fans. Keep still in the quiet step."
        return [Finding("noise", False, "Your voice was not heard above the room", advice), *findings]
    findings += [_gain(max(step.peak_db for step in steps[1:])), _noise(voice.level_db - quiet.level_db)]
    if tv and tv.level_db < quiet.level_db + AUDIBLE_DB:
        findings.append(
            Finding("tv", False, "The TV was not heard", "Play it as loud as usual, and check again.")
        )
    elif tv:
        findings += [_balance(tv.level_db - voice.level_db), _separation(tv, voice)]
    return sorted(findings, key=lambda finding: finding.good)


def _gain(peak_db: float) -> Finding:
    low, aim, high = PEAK_DBFS
    if low <= peak_db <= high:
        return Finding("gain", True, "The gain is right")
    change_db = round(aim - peak_db)
    advice = f"The loudest sound reached {peak_db:.0f} dBFS, and about {aim:.0f} is best."
    title = f"{'Raise' if change_db > 0 else 'Lower'} the gain by {abs(change_db)} dB"
    return Finding("gain", False, title, advice, change_db)


def _noise(margin_db: float) -> Finding:
    measured = f"Your voice is {margin_db:.0f} dB above the quiet room."
    if margin_db >= CLEAR_DB:
        return Finding("noise", True, "The room is quiet enough", measured)
    advice = f"{measured} Move the device nearer to you, and away from fans and fridges."
    return Finding("noise", False, "Your voice is faint here", advice)


def _balance(excess_db: float) -> Finding:
    measured = f"The TV is {abs(excess_db):.0f} dB {'above' if excess_db > 0 else 'below'} your voice."
    if excess_db <= TV_EXCESS_DB:
        return Finding("tv", True, "The TV is not too close", measured)
    return Finding(
        "tv", False, "The TV drowns you out", f"{measured} Move the device away from it, towards you."
    )


def _separation(tv: Measurement, voice: Measurement) -> Finding:
    measured = f"The device hears the TV at {tv.direction_deg:.0f}° and you at {voice.direction_deg:.0f}°."
    if np.ptp(np.sin(np.radians([tv.direction_deg, voice.direction_deg]))) >= IN_LINE_SINE:
        return Finding("direction", True, "You and the TV are in different directions", measured)
    advice = f"{measured} It cannot tell front from back, so turn it by a quarter, or move it aside."
    return Finding("direction", False, "You and the TV are in line: turn the device", advice)
