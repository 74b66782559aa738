"""Filters and noises. Each keeps the audio's scale, and all but `remove_silence` and `delay` its length."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pywt
from scipy import ndimage, signal

from lib.audio import FULL_SCALE, SAMPLE_RATE, Audio, from_pcm, quantize_to_pcm16, to_pcm, validate_audio
from lib.seeds import call_with, make_rng

type Transform = Callable[..., Audio]  # audio -> audio

GAUSSIAN_MEDIAN = 0.6745  # the median of |x| for unit Gaussian noise
SILENCE_FRAME = SAMPLE_RATE // 50  # samples


def apply_transform(transform: Transform, audio: Audio, seed: object) -> Audio:
    """A transform's output as the 16-bit audio that the recognizer is given."""
    return quantize_to_pcm16(call_with(make_rng(seed), transform, audio.copy()))


def identity(audio: Audio) -> Audio:
    return audio


def quantize(audio: Audio, step: float) -> Audio:
    """Round to the nearest multiple of `step`, in 16-bit units."""
    if not step > 0:
        raise ValueError(f"the quantization step must be positive, not {step}")
    unit = np.float32(step / FULL_SCALE)
    return np.rint(validate_audio(audio) / unit) * unit


def median_smooth(audio: Audio, window: int) -> Audio:
    """The running median, with zeros past the ends. An even window averages its two middle values."""
    if window < 1:
        raise ValueError(f"the window must be at least 1 sample, not {window}")
    audio = validate_audio(audio)
    padded = np.pad(audio, window)
    middles = [ndimage.rank_filter(padded, rank, window) for rank in {(window - 1) // 2, window // 2}]
    return np.mean(middles, axis=0)[window:-window]


def wavelet_denoise(audio: Audio, wavelet: str, level: int, mode: str = "soft") -> Audio:
    """Threshold the details at the universal threshold, and keep the approximation."""
    if mode not in ("soft", "hard") or level < 1:
        raise ValueError(f"mode is soft or hard, and level at least 1; got {mode!r} and {level}")
    audio = validate_audio(audio)
    if not len(audio):
        return audio
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Level value")  # a clip shorter than the wavelet is all boundary
        approximation, *metadata = pywt.wavedec(audio.astype(np.float64), wavelet, level=level)
    threshold = np.sqrt(2 * np.log(len(audio))) * np.median(np.abs(metadata[-1])) / GAUSSIAN_MEDIAN
    if threshold > 0:  # at zero there is nothing to remove, and pywt divides by it
        with np.errstate(divide="ignore"):
            metadata = [pywt.threshold(detail, threshold, mode) for detail in metadata]
    return pywt.waverec([approximation, *metadata], wavelet)[: len(audio)].astype(np.float32)


def _add(audio: Audio, level: float, draw: Callable[[int], np.ndarray]) -> Audio:
    if not 0 <= level <= FULL_SCALE:
        raise ValueError(f"the noise level is from 0 to {FULL_SCALE} 16-bit units, not {level}")
    audio = validate_audio(audio)
    return (audio + draw(len(audio)) * (level / FULL_SCALE)).astype(np.float32)


def uniform_noise(audio: Audio, level: float, rng: np.random.Generator) -> Audio:
    """Add noise that is uniform between -`level` and `level`, in 16-bit units."""
    return _add(audio, level, lambda count: rng.uniform(-1, 1, count))


def gaussian_noise(audio: Audio, level: float, rng: np.random.Generator) -> Audio:
    """Add Gaussian noise with mean 0 and standard deviation `level`, in 16-bit units."""
    return _add(audio, level, rng.standard_normal)


def reduce_to_8_bits(audio: Audio) -> Audio:
    """Drop each sample's low byte."""
    return from_pcm(to_pcm(audio) & np.int16(-256))


def low_pass(audio: Audio, cutoff: float = 4000) -> Audio:
    """A second-order Butterworth filter, with its cutoff in Hz."""
    return signal.lfilter(*signal.butter(2, cutoff, fs=SAMPLE_RATE), validate_audio(audio)).astype(np.float32)


def remove_silence(audio: Audio, below_db: float = 30) -> Audio:
    """Cut out every 20 ms frame whose energy is more than `below_db` under the loudest frame's."""
    audio = validate_audio(audio)
    frames = np.arange(len(audio)) // SILENCE_FRAME
    energy = np.bincount(frames, np.square(audio, dtype=np.float64)) / np.bincount(frames)
    return audio[energy[frames] >= energy.max(initial=0) * 10 ** (-below_db / 10)]


def down_sample(audio: Audio) -> Audio:
    """Resample to 8 kHz and back."""
    audio = validate_audio(audio)
    return signal.resample_poly(signal.resample_poly(audio.astype(np.float64), 1, 2), 2, 1)[
        : len(audio)
    ].astype(np.float32)


def delay(audio: Audio, samples: int = 81) -> Audio:
    """Put silence in front, which moves the speech against the recognizer's frames."""
    return np.pad(validate_audio(audio), (samples, 0))


def telephone(audio: Audio) -> Audio:
    """A landline's band of 300 to 3,400 Hz, with 8-bit mu-law samples at 8 kHz."""
    audio = validate_audio(audio)
    if not len(audio):
        return audio
    band = signal.sosfilt(signal.butter(6, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos"), audio)
    narrow = signal.resample_poly(band, 1, 2).clip(-1, 1)
    levels = np.rint(np.log1p(255 * np.abs(narrow)) / np.log(256) * 127)
    narrow = np.sign(narrow) * (256 ** (levels / 127) - 1) / 255
    return signal.resample_poly(narrow, 2, 1)[: len(audio)].astype(np.float32)


def _apply_in_order(
    transforms: tuple[Transform, ...], audio: Audio, rng: np.random.Generator | None = None
) -> Audio:
    for transform in transforms:
        audio = call_with(rng, transform, audio)
    return audio


def chain(*transforms: Transform) -> Transform:
    """A transform that applies these in order, and passes `rng` on to those that take it."""
    return partial(_apply_in_order, transforms)


def list_steps(transform: Transform) -> list[Transform]:
    """The transforms that were chained into this one, or else itself."""
    if isinstance(transform, partial) and transform.func is _apply_in_order:
        return [step for part in transform.args[0] for step in list_steps(part)]
    return [transform]


def list_parameters(transform: Any) -> list[list[Any]]:
    """Return [name, value] for each number or string that `functools.partial` bound in it or its steps."""
    if isinstance(transform, tuple):
        return [pair for step in transform for pair in list_parameters(step)]
    if not isinstance(transform, partial):
        return []
    own = [
        [name, value] for name, value in transform.keywords.items() if isinstance(value, int | float | str)
    ]
    return list_parameters(transform.args) + own
