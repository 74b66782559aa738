"""Train the keyword spotter on the training speakers of Speech Commands."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torchaudio.functional import mask_along_axis_iid

from lib.audio import FULL_SCALE, SAMPLE_RATE
from lib.examples import Example
from lib.files import write_file
from lib.progress import show_progress
from lib.recognizers import spotter
from lib.seeds import compute_digest, hash_files
from lib.storage import write_metadata
from lib.training.checkpoints import Checkpoint

SEED = 0
EPOCHS = 100
BATCH = 32
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
SMOOTHING = 0.05  # of the labels
SHIFT = 1600  # samples, either way
STRETCH = 0.18  # the log of the most that a clip is sped up or slowed down
GAIN_DB = 12
NOISE = (2, 300)  # 16-bit units RMS, drawn on a log scale
NOISY_FRACTION = 0.7
MASKED_FRAMES = 12
MASKED_BANDS = 6


def _load_tensors(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    waveforms = torch.cat(
        [spotter.crop_to_one_second(torch.tensor(example.audio)[None]) for example in examples]
    )
    return waveforms, torch.tensor([spotter.Spotter.words.index(example.text) for example in examples])


def _draw_uniform(count: int, low: float, high: float) -> Tensor:
    return torch.empty(count, 1).uniform_(low, high)


def augment(waveforms: Tensor) -> Tensor:
    """Move, stretch, tilt and scale each clip, and add noise between white and brown to most."""
    count, middle = len(waveforms), SAMPLE_RATE / 2
    times = (torch.arange(SAMPLE_RATE) - middle) * _draw_uniform(count, -STRETCH, STRETCH).exp()
    times = (times + middle + _draw_uniform(count, -SHIFT, SHIFT)).clamp(-1, SAMPLE_RATE) + 1
    padded, before = pad(waveforms, (1, 2)), times.long()
    waveforms = padded.gather(1, before).lerp(padded.gather(1, before + 1), times.frac())
    waveforms = waveforms - _draw_uniform(count, -0.7, 0.7) * waveforms.roll(1, 1)
    waveforms = waveforms * 10 ** (_draw_uniform(count, -GAIN_DB, GAIN_DB) / 20)
    slope = torch.arange(50, 51 + SAMPLE_RATE // 2) ** -_draw_uniform(count, 0, 1)
    noise = torch.fft.irfft(torch.randn(slope.shape, dtype=torch.complex64) * slope)
    level = (
        _draw_uniform(count, *np.log(NOISE)).exp()
        * (_draw_uniform(count, 0, 1) < NOISY_FRACTION)
        / FULL_SCALE
    )
    return (waveforms + noise / noise.std(1, keepdim=True) * level).clamp(-1, 1)


def _mask_features(features: Tensor, dct: Tensor) -> Tensor:
    """Apply SpecAugment to each clip's mel bands and frames. `dct` takes bands to coefficients."""
    bands = mask_along_axis_iid(dct @ features, MASKED_BANDS, 0.0, axis=1)
    return dct.T @ mask_along_axis_iid(bands, MASKED_FRAMES, 0.0, axis=2)


def train_spotter(examples: Sequence[Example], directory: Path, epochs: int = EPOCHS) -> None:
    """Write the last epoch's weights and the curves to `directory`. A killed run resumes from the cache.

    It learns from the "train" split and is watched on "dev". It never reads "test".
    """
    if epochs < 1:
        raise ValueError(f"epochs must be at least 1, not {epochs}")
    train, dev = ([example for example in examples if example.split == split] for split in ("train", "dev"))
    (waveforms, labels), (dev_waveforms, dev_labels) = _load_tensors(train), _load_tensors(dev)
    code = hash_files(Path(__file__), Path(spotter.__file__))
    name = f"spotter-{compute_digest(code, epochs, [e.checksum for e in train + dev])}"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        network = spotter.Network()
        adam = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            adam, LEARNING_RATE, epochs * math.ceil(len(train) / BATCH)
        )
        checkpoint = Checkpoint(name, [network, adam, schedule])
        for epoch in show_progress(range(len(checkpoint.curve), epochs), "epochs"):
            torch.manual_seed(SEED + 1 + epoch)
            network.train()
            total = 0.0
            for batch in torch.randperm(len(train)).split(BATCH):
                logits = network.classify(
                    _mask_features(network.features(augment(waveforms[batch])), network.mfcc.dct_mat)
                )
                loss = cross_entropy(logits, labels[batch], label_smoothing=SMOOTHING)
                adam.zero_grad()
                loss.backward()
                adam.step()
                schedule.step()
                total += loss.item() * len(batch)
            with torch.no_grad():
                predictions = torch.cat(
                    [network.eval()(part).argmax(1) for part in dev_waveforms.split(BATCH)]
                )
            accuracy = (predictions == dev_labels).double().mean().item()
            checkpoint.save({"epoch": epoch + 1, "loss": total / len(train), "dev_accuracy": accuracy})
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    write_file(directory / spotter.FILE, save(weights))
    settings = {name.lower(): value for name, value in globals().items() if name.isupper()} | {
        "epochs": epochs
    }
    speakers = sorted({example.speaker for example in train})
    metadata = {"settings": settings, "clips": len(train), "speakers": speakers, "curve": checkpoint.curve}
    write_metadata(directory / spotter.METADATA_FILE, metadata, of=".safetensors")
