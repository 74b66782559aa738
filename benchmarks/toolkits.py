"""Other toolkits' Carlini-Wagner attacks, each run to its first success on the stock model."""

import time

import numpy as np
import torch
from art.attacks.evasion import CarliniWagnerASR
from art.estimators.pytorch import PyTorchEstimator
from art.estimators.speech_recognition import SpeechRecognizerMixin
from asr_attacks.attacks.cw import cw
from asr_attacks.backends.huggingface import HuggingFaceCTCBackend
from transformers import Wav2Vec2Processor

import lib
from lib.audio import FULL_SCALE, quantize_to_pcm16
from lib.metrics import compute_snr_db

LEARNING_RATE = 10  # 16-bit units: tuned for ART, and the default of asr-attacks
MAX_STEPS = 350
CHECK_INTERVAL = 10  # ART's default


class Reached(Exception):
    """Raised with the audio, to stop a toolkit at its first success."""


def check_audio(asr, audio, target):
    if lib.normalize(transcript := asr.transcribe(audio := quantize_to_pcm16(audio))) == target:
        raise Reached(audio)
    return transcript


class Estimator(SpeechRecognizerMixin, PyTorchEstimator):
    """The stock model as ART wants it, in 16-bit units."""

    input_shape = None

    def __init__(self, asr, target):
        super().__init__(model=None, clip_values=None, channels_first=None, device_type="cpu")
        self.asr, self.target, self.steps = asr, target, 0

    def loss_gradient(self, x, y, **_):
        self.steps += 1
        samples = torch.tensor(x[0], requires_grad=True)
        return torch.autograd.grad(self.asr.loss(samples / FULL_SCALE, y[0]), samples)[0].numpy()[None]

    def predict(self, x, **_):
        return np.array([check_audio(self.asr, x[0] / FULL_SCALE, self.target)])

    def fit(self, *_, **__):
        raise NotImplementedError

    get_activations = compute_loss = fit


class Backend(HuggingFaceCTCBackend):
    """asr-attacks asks for a transcript at every step. This gives it one as often as ART takes one."""

    def __init__(self, asr, target):
        super().__init__(
            asr.model, processor=Wav2Vec2Processor(asr.extractor, asr.tokenizer), tokenizer=asr.tokenizer
        )
        self.asr, self.target, self.steps = asr, target, 0

    def logits(self, audio):
        self.steps += 1
        return super().logits(audio)

    def decode(self, audio):
        return "" if self.steps % CHECK_INTERVAL else check_audio(self.asr, audio, self.target)


def _time_to_success(audio, wrapper, run):
    start, snr_db = time.perf_counter(), np.nan
    try:
        run()
    except Reached as reached:
        snr_db = compute_snr_db(audio, reached.args[0])
    seconds = time.perf_counter() - start
    return {"success": not np.isnan(snr_db), "snr_db": snr_db, "steps": wrapper.steps, "seconds": seconds}


def run_art(asr, audio, target, steps=MAX_STEPS):
    estimator = Estimator(asr, target)
    attack = CarliniWagnerASR(estimator, learning_rate=float(LEARNING_RATE), max_iter=steps, batch_size=1)
    return _time_to_success(
        audio, estimator, lambda: attack.generate(audio[None] * FULL_SCALE, np.array([target]))
    )


def run_asr_attacks(asr, audio, target, steps=MAX_STEPS):
    backend = Backend(asr, target)
    options = {"num_iter": steps, "early_stop": True, "search_eps": False, "targeted": True, "verbose": False}
    return _time_to_success(
        audio, backend, lambda: cw(backend, torch.tensor(audio)[None], target=target.upper(), **options)
    )


TOOLKITS = {"adversarial-robustness-toolbox": run_art, "asr-attacks": run_asr_attacks}
