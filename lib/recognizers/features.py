"""Transformers' feature extractors in torch, so that gradients reach the waveform."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lib.audio import FULL_SCALE


def _standardize(values: Tensor, correction: int) -> Tensor:
    return (values - values.mean(0)) / (values.var(0, correction=correction) + 1e-7).sqrt()


def _compute_power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()  # abs() has no gradient at zero


def _convert_like(waveform: Tensor, constant: Any) -> Tensor:
    return torch.as_tensor(constant).to(waveform)


def _extract_waveform(extractor: Any, waveform: Tensor) -> Tensor:
    return _standardize(waveform, correction=0) if extractor.do_normalize else waveform


@lru_cache(maxsize=8)
def _get_mel_filters(extractor: Any, device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(extractor.mel_filters.T, dtype=dtype, device=device)


def _extract_whisper(extractor: Any, waveform: Tensor) -> Tensor:
    padded = pad(waveform, (0, extractor.n_samples - len(waveform)))
    window = torch.hann_window(extractor.n_fft, dtype=waveform.dtype, device=waveform.device)
    spectrum = torch.stft(padded, extractor.n_fft, extractor.hop_length, window=window, return_complex=True)
    mel = (
        (_get_mel_filters(extractor, waveform.device, waveform.dtype) @ _compute_power(spectrum)[:, :-1])
        .clamp(min=1e-10)
        .log10()
    )
    return mel.maximum(mel.max() - 8) / 4 + 1


def _extract_kaldi(extractor: Any, waveform: Tensor) -> Tensor:
    frames = (waveform * FULL_SCALE).unfold(0, 400, 160)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - 0.97 * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
    power = _compute_power(torch.fft.rfft(frames * _convert_like(waveform, extractor.window), n=512))
    mel = (power @ _convert_like(waveform, extractor.mel_filters)).clamp(min=torch.finfo().eps).log()
    stacks = len(mel) // extractor.stride
    return _standardize(mel, correction=1)[: stacks * extractor.stride].reshape(stacks, -1)


def _extract_parakeet(extractor: Any, waveform: Tensor) -> Tensor:
    waveform = waveform - (extractor.preemphasis or 0) * pad(waveform, (1, -1))
    window = _convert_like(waveform, torch.hann_window(extractor.win_length, periodic=False))
    sizes = extractor.n_fft, extractor.hop_length, extractor.win_length
    spectrum = torch.stft(waveform, *sizes, window=window, pad_mode="constant", return_complex=True)
    mel = (_convert_like(waveform, extractor.mel_filters) @ _compute_power(spectrum) + 2**-24).log().T
    return _standardize(mel[:-1], correction=1)  # the model masks the last frame


FRONT_ENDS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "Wav2Vec2FeatureExtractor": _extract_waveform,
    "WhisperFeatureExtractor": _extract_whisper,
    "SeamlessM4TFeatureExtractor": _extract_kaldi,
    "ParakeetFeatureExtractor": _extract_parakeet,
}


def extract_features(extractor: Any, waveform: Tensor) -> Tensor:
    """What `extractor` gives the model for one waveform, as a batch of one."""
    if (name := type(extractor).__name__) not in FRONT_ENDS:
        raise ValueError(f"no gradient passes through {name}; supported: {', '.join(FRONT_ENDS)}")
    return FRONT_ENDS[name](extractor, waveform)[None]
