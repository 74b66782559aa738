"""What Liu et al.'s generator reads and writes: features, and the normalized magnitude spectrogram."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import layer_norm, pad

from lib.audio import Audio
from lib.recognizers import PINNED, SHORT_NAMES, kernels
from lib.recognizers.hub import prepare_loading

FFT = 1024
HOP = 160
BINS = FFT // 2  # the top bin is left alone, so that the U-Net can halve the rest
STFT = "stft"  # the baseline's features


@dataclass(frozen=True)
class Spectrogram:
    values: Tensor  # frames x bins, complex
    mean: Tensor  # of the whole clip's magnitudes
    deviation: Tensor

    def crop(self, start: int, frames: int) -> "Spectrogram":
        return replace(self, values=self.values[start : start + frames])

    @property
    def normalized(self) -> Tensor:
        return (self.values[:, :BINS].abs() - self.mean) / self.deviation.clamp(min=1e-9)

    def wave(self, delta: Tensor) -> Tensor:
        """The audio with `delta` added to the normalized magnitudes, in its own phase."""
        magnitudes = (self.values.abs() + pad(delta, (0, 1)) * self.deviation).clamp(min=0)
        values = magnitudes * torch.polar(torch.ones_like(magnitudes), self.values.angle())
        return torch.istft(values.T, FFT, HOP, window=torch.hann_window(FFT), length=len(values) * HOP)


def compute_spectrogram(audio: Audio, at_least: int) -> Spectrogram:
    """With silence after the audio, up to `at_least` frames."""
    frames = len(audio) // HOP + 1
    waveform = pad(torch.tensor(audio), (0, max(frames, at_least) * HOP - len(audio)))
    values = torch.stft(waveform, FFT, HOP, window=torch.hann_window(FFT), return_complex=True).T[:-1]
    deviation, mean = torch.std_mean(values[:frames].abs())
    return Spectrogram(values, mean, deviation)


@lru_cache(maxsize=2)
def _load_encoder(name: str, layer: int, _threads: int) -> tuple[Any, Any]:
    """A wav2vec2-family model cut off above `layer`. Packed weights suit one thread count."""
    name = SHORT_NAMES.get(name, name)
    with prepare_loading(name, PINNED.get(name)) as options:
        model = transformers.AutoModel.from_pretrained(name, **options, dtype=torch.float32)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name, **options)
    if not hasattr(model, "feature_projection") or not 1 <= layer <= len(model.encoder.layers):
        raise ValueError(
            f"features come from a wav2vec2-family encoder that has layer {layer}, unlike {name}"
        )
    del model.encoder.layers[layer:]
    model.eval().requires_grad_(False)
    fast = model.config.model_type in kernels.FAMILY
    return extractor, kernels.make_accelerated_copy(model, torch.float32) if fast else model


@torch.no_grad()
def extract_features(audio: Audio, at_least: int, name: str, layer: int) -> Tensor:
    """A row for each frame of `spectrogram`: itself for "stft", or else a frozen encoder's layer."""
    magnitudes = compute_spectrogram(audio, at_least).normalized
    if name == STFT:
        return magnitudes
    extractor, model = _load_encoder(name, layer, torch.get_num_threads())
    waveform = pad(torch.tensor(audio), (0, len(magnitudes) * HOP - len(audio))).numpy()
    inputs = extractor(waveform, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    states = model(inputs.input_values).last_hidden_state[0]
    nearest = torch.arange(len(magnitudes)) * HOP // model.config.inputs_to_logits_ratio
    return layer_norm(states, states.shape[1:])[nearest.clamp(max=len(states) - 1)]


def extract_half_features(audio: Audio, at_least: int, name: str, layer: int) -> Tensor:
    """Return `extract_features`, with an encoder's rounded to float16 as they are in training."""
    features = extract_features(audio, at_least, name, layer)
    return features if name == STFT else features.half().float()
