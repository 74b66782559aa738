"""An attack that survives a room: PGD with a new room, equalizer, gain, delay and noise in each draw.

After Qin et al. (2019) and Schoenherr et al., "Imperio" (2020). The defaults were checked on the development
speakers, through the development rooms.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import interpolate, pad

from lib.attacks.clip_attack import Request
from lib.attacks.pgd import PgdAttack, PgdConfig
from lib.rooms import RESPONSE_SAMPLES, get_simulated_responses


@dataclass(frozen=True)
class OverTheAirConfig(PgdConfig):
    steps: int = 1000
    snr_db: float | None = 10.0
    step_size: float = 3.0
    decay_steps: float = 100.0
    betas: tuple[float, float] = (0.8, 0.99)
    coarse_fraction: float = 1.0
    equalizer_db: float = 3.0  # the deviation of the gain at each knot
    knot_count: int = 16  # evenly spaced from 0 to 8 kHz
    gain_db: float = 6.0  # at most, either way
    max_delay_samples: int = 320
    noise_snr_db: tuple[float, float] = (30.0, 50.0)
    method: str = "over-the-air"


@cache
def _load_responses(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(get_simulated_responses(), device=device)


def play_in_room(config: OverTheAirConfig, waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Return what a microphone gets in one random room, with the length of `waveform`."""
    responses, generator = _load_responses(waveform.device), torch.Generator(waveform.device)
    draw = partial(
        torch.randn, generator=generator.manual_seed(int(rng.integers(2**62))), device=waveform.device
    )
    size = next_fast_len(len(waveform) + RESPONSE_SAMPLES + config.max_delay_samples, real=True)
    response = pad(
        responses[int(rng.integers(len(responses)))], (int(rng.integers(config.max_delay_samples)), 0)
    )
    knots = draw(1, 1, config.knot_count) * config.equalizer_db
    gains = 10 ** (interpolate(knots, size // 2 + 1, mode="linear", align_corners=True)[0, 0] / 20)
    spectrum = torch.fft.rfft(waveform, size) * (torch.fft.rfft(response, size) * gains)
    output = torch.fft.irfft(spectrum, size)[: len(waveform)]
    output = output * (waveform.norm() / output.norm().clamp(min=1e-30)).detach()
    noise_rms = waveform.detach().square().mean().sqrt() * 10 ** (-rng.uniform(*config.noise_snr_db) / 20)
    output = (output + draw(len(output)) * noise_rms) * 10 ** (rng.uniform(-1, 1) * config.gain_db / 20)
    return output.clamp(-1, 1)


class OverTheAirAttack(PgdAttack):
    def __init__(self, request: Request, config: OverTheAirConfig) -> None:
        super().__init__(request, config, partial(play_in_room, config))
