"""Adam for a perturbation, on its samples or on the bins of its spectrogram."""

import torch
from torch import Tensor
from torch.nn.functional import fold

HOPS_PER_FRAME = 4
WINDOW_POWER = 1.5  # the sum of squared Hann windows at that overlap


def compute_stft(waveform: Tensor, frame_samples: int) -> Tensor:
    """Return bins x frames."""
    window = torch.hann_window(frame_samples, device=waveform.device)
    hop = frame_samples // HOPS_PER_FRAME
    return torch.stft(waveform, frame_samples, hop, window=window, pad_mode="constant", return_complex=True)


def invert_stft(spectrum: Tensor, sample_count: int) -> Tensor:
    """Invert `compute_stft`, but for a fade over the outer samples. `torch.istft` would stall a GPU."""
    frame_samples = 2 * (len(spectrum) - 1)
    frames = (
        torch.fft.irfft(spectrum, dim=0) * torch.hann_window(frame_samples, device=spectrum.device)[:, None]
    )
    hop = frame_samples // HOPS_PER_FRAME
    size = (1, frame_samples + hop * (spectrum.shape[1] - 1))
    waveform = fold(frames, size, (1, frame_samples), stride=(1, hop)).flatten()
    return waveform[frame_samples // 2 :][:sample_count] / WINDOW_POWER


class Optimizer:
    """Turns gradients into updates. With `frame_samples`, Adam's coordinates are a spectrogram's bins."""

    def __init__(
        self, like: Tensor, betas: tuple[float, float], epsilon: float, frame_samples: int = 0
    ) -> None:
        self.frame_samples = frame_samples
        self.update = torch.zeros_like(self._transform(like.detach()))
        self.adam = torch.optim.Adam([self.update], lr=1, betas=betas, eps=epsilon, foreach=False)
        noise = torch.randn(
            self.update.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64
        )
        self.tie_breaker = (noise * 1e-60).to(
            like.device
        )  # the direction where the loss is flat, as on silence

    def _transform(self, waveform: Tensor) -> Tensor:
        return (
            torch.view_as_real(compute_stft(waveform, self.frame_samples)) if self.frame_samples else waveform
        )

    def compute_update(self, gradient: Tensor, gains: Tensor | None = None) -> Tensor:
        """Return the update for a step size of 1. `gains` rescales each bin's coordinate."""
        coordinates = self._transform(gradient.nan_to_num(0, 0, 0)).double() + self.tie_breaker
        coordinates = coordinates if gains is None else coordinates * gains[..., None]
        self.update.zero_().grad = (coordinates * coordinates.square().mean().rsqrt()).float()
        self.adam.step()
        if not self.frame_samples:
            return self.update
        spectrum = torch.view_as_complex(self.update.contiguous())
        return invert_stft(spectrum if gains is None else spectrum * gains, len(gradient))
