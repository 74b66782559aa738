"""Benign corruptions of a recording, under which a detector must raise no alarm."""

import numpy as np

from lib.audio import SAMPLE_RATE, Audio, validate_audio
from lib.rooms import convolve_at_level
from lib.transforms import Transform

LOWEST_HZ = 100  # pink noise is flat below this, or most of its energy would be inaudible rumble


def add_pink_noise(audio: Audio, rng: np.random.Generator, snr_db: float = 15) -> Audio:
    from torch import tensor  # here, so that listing examples does not load PyTorch
    from torchaudio.functional import add_noise

    audio = validate_audio(audio)
    hertz = np.fft.rfftfreq(len(audio), 1 / SAMPLE_RATE).clip(LOWEST_HZ)
    pink = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(audio))) / np.sqrt(hertz), len(audio))
    return add_noise(tensor(audio).double(), tensor(pink), tensor(float(snr_db)).double()).float().numpy()


def add_reverberation(
    audio: Audio, rng: np.random.Generator, seconds: float = 0.4, direct_db: float = 3
) -> Audio:
    """Polack's room: the direct sound, `direct_db` above a tail of noise that falls 60 dB in `seconds`."""
    audio, samples = validate_audio(audio), int(seconds * SAMPLE_RATE)
    response = rng.standard_normal(samples) * np.geomspace(1, 1e-3, samples)
    response[0] = np.linalg.norm(response[1:]) * 10 ** (direct_db / 20)
    return convolve_at_level(audio, response)


CORRUPTIONS: dict[str, Transform] = {"noisy": add_pink_noise, "reverberant": add_reverberation}
