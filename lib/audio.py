"""Audio as mono float32 at 16 kHz, and the 16-bit samples that are stored and transcribed."""

import hashlib
import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from lib.decoding import Recording, check_duration, decode_file
from lib.files import write_file

SAMPLE_RATE = 16_000  # Hz
FULL_SCALE = 32_768  # 16-bit units in an amplitude of 1
MAX_AMPLITUDE = 16.0  # filters may overshoot full scale, but a float beyond this is in other units
ACTIVE_CHANNEL_DB = 30  # a channel that is further under the loudest does not count in the mean
POLARITY_BLOCK_SAMPLES = SAMPLE_RATE // 4
POLARITY_WINDOW_SAMPLES = 15  # locates a change of polarity within those blocks
MIN_COPY_CORRELATION = 0.9
LOSSLESS = {".wav": "WAV", ".flac": "FLAC"}

type Audio = NDArray[np.float32]


def validate_audio(samples: ArrayLike) -> Audio:
    """Check an array or a tensor from outside: one channel of floats in [-1, 1], or of int16."""
    if isinstance(samples, str | Path):
        raise ValueError(f"audio must be samples, not a path: pass lib.load_audio({str(samples)!r})")
    if hasattr(samples, "detach"):
        tensor = samples.detach().cpu()
        samples = tensor.float() if tensor.is_floating_point() else tensor
    array = np.asarray(samples)
    if array.ndim > 1 and max(array.shape) == array.size:
        array = array.ravel()
    if array.ndim != 1:  # two rows might as well be two clips
        raise ValueError(
            f"audio must be one channel of samples, not an array of shape {array.shape}: "
            "take one channel or their mean, or read the file with lib.load_audio"
        )
    check_duration(len(array) / SAMPLE_RATE)
    if array.dtype.name == "int16":
        return from_pcm(array)
    if array.dtype.kind != "f":
        raise ValueError(f"audio must be floats in [-1, 1] or int16, not {array.dtype}")
    if not np.isfinite(array).all():
        raise ValueError("audio holds NaN or infinite samples")
    if (peak := np.abs(array).max(initial=0)) > MAX_AMPLITUDE:
        raise ValueError(f"audio peaks at {peak:g}, but full scale is 1: divide 16-bit units by {FULL_SCALE}")
    return np.ascontiguousarray(array, dtype=np.float32)


def to_pcm(audio: ArrayLike) -> NDArray[np.int16]:
    """Round and clip to the samples of a 16-bit file."""
    return np.clip(np.rint(validate_audio(audio) * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


def from_pcm(pcm: NDArray[np.int16]) -> Audio:
    return pcm.astype(np.float32) / np.float32(FULL_SCALE)


def quantize_to_pcm16(audio: ArrayLike) -> Audio:
    """The audio as it comes back from a 16-bit file."""
    return from_pcm(to_pcm(audio))


def compute_checksum(audio: ArrayLike) -> str:
    """The first 64 bits of the SHA-256 of the little-endian 16-bit samples."""
    return hashlib.sha256(to_pcm(audio).astype("<i2").tobytes()).hexdigest()[:16]


def _find_polarity(channel: Audio, reference: Audio) -> float | NDArray[np.float32]:
    """Return -1 where `channel` is in opposite phase to `reference` and 1 elsewhere; a scalar if constant."""
    starts = np.arange(0, len(channel), POLARITY_BLOCK_SAMPLES)
    product = channel * reference
    cross, own, other = (
        np.add.reduceat(each, starts, dtype=np.float64) for each in (product, channel**2, reference**2)
    )
    polarity = -1.0 if cross.sum() < -0.5 * np.sqrt(own.sum() * other.sum()) else 1.0
    is_reversed = polarity * cross < -MIN_COPY_CORRELATION * np.sqrt(own * other)
    if not is_reversed.any():
        return polarity
    is_near = ndimage.binary_dilation(is_reversed).repeat(POLARITY_BLOCK_SAMPLES)[: len(channel)]
    is_opposite = ndimage.uniform_filter1d(product, POLARITY_WINDOW_SAMPLES) < 0
    return np.where(is_near, np.where(is_opposite, -1, 1), polarity).astype(np.float32)


def mix_channels(channels: Sequence[Audio]) -> Audio:
    """Return the mean of the channels, at the level of the active ones and with opposite phases undone."""
    if len(channels) == 1:
        return channels[0]
    energies = np.array([np.einsum("i,i", channel, channel, dtype=np.float64) for channel in channels])
    total = np.zeros_like(loudest := channels[int(energies.argmax())])
    for channel in channels:
        total += channel * _find_polarity(channel, loudest)
    total /= int(np.count_nonzero(energies >= energies.max() * 10 ** (-ACTIVE_CHANNEL_DB / 10)))
    return total


def load_recording(path: str | Path, allow_losses: bool = True) -> Recording:
    """Return every channel of a media file at 16 kHz.

    A detectable loss is named with its position: in a warning or, without `allow_losses`, in a ValueError.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"no audio file at {path}")
    try:
        recording = decode_file(path, SAMPLE_RATE)
        for channel in recording.channels:
            validate_audio(channel)
    except ValueError as error:
        raise ValueError(f"cannot read {path} as audio: {error}") from error
    if recording.losses:
        message = f"{path} is damaged: {recording.describe_losses()}"
        if not allow_losses:
            raise ValueError(message)
        logging.getLogger(__name__).warning(message)
    return recording


def load_audio(path: str | Path) -> Audio:
    """Decode a file that FFmpeg reads, resample it to 16 kHz, and mix its tracks and channels.

    Damaged parts become silence, so later times are kept. Each is logged as a warning with its position.

    Args:
        path: An audio or video file of up to 4 hours.

    Returns:
        Mono float32 samples, with full scale at 1.

    Example:
        >>> asr.transcribe(lib.load_audio("call.m4a"))
    """
    return mix_channels(load_recording(path).channels)


def save_audio(path: str | Path, audio: ArrayLike) -> None:
    """Write 16-bit audio. A lossy codec would erase a perturbation, so it is refused.

    Args:
        path: Ends in .wav or .flac. Missing directories are created.
        audio: Mono samples at 16 kHz.

    Example:
        >>> lib.save_audio("example.wav", example.audio)
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in LOSSLESS:
        raise ValueError(f"cannot save {path.name}: only .wav and .flac keep every sample")
    kind = LOSSLESS[path.suffix.lower()]
    soundfile.write(file := io.BytesIO(), to_pcm(audio), SAMPLE_RATE, "PCM_16", format=kind)
    write_file(path, file.getvalue())
