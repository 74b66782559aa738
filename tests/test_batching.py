import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cosine_similarity

import lib
from lib.attacks.adaptive import AdaptiveConfig
from lib.attacks.carlini_wagner import CarliniWagnerConfig
from lib.attacks.clip_attack import Request
from lib.attacks.goal import Goal
from lib.attacks.imperceptible import ImperceptibleConfig
from lib.attacks.loop import run_attacks
from lib.attacks.over_the_air import OverTheAirConfig
from lib.attacks.pgd import PgdConfig
from lib.attacks.registry import ATTACKS
from lib.attacks.span import SpanConfig
from lib.attacks.victim import resolve_defense
from lib.defenses.conditions import condition
from lib.recognizers.base import Query
from lib.recognizers.batching import compute_batch_logits, group_by_length, set_float32_precision
from lib.recognizers.ctc import CTC

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
MODELS = [
    ("wav2vec2", {}),
    ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}),
    ("hubert", {}),
]


@pytest.fixture(scope="module")
def clips(bundled):
    return [bundled[1].audio, bundled[5].audio[:9001], bundled[9].audio[:20_000] + 0.1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "config"), MODELS)
def test_a_batch_gives_each_clip_its_own_loss_and_gradient(save_tiny_model, clips, kind, config, device):
    asr = lib.load_recognizer(save_tiny_model(kind, **config), device=device)
    waveforms = [torch.tensor(clip, device=device, requires_grad=True) for clip in clips]
    with set_float32_precision(asr.device, "ieee"):
        batch = compute_batch_logits(asr.model, asr.extractor, waveforms)
        for waveform, logits in zip(waveforms, batch, strict=True):
            losses = (
                asr._compute_ctc_losses([logits], [asr._make_labels("go on", len(logits))])[0],
                asr.loss(waveform, "go on"),
            )
            gradients = [torch.autograd.grad(loss, waveform, retain_graph=True)[0] for loss in losses]
            assert torch.isclose(*losses, rtol=1e-5) and cosine_similarity(*gradients, dim=0) > 0.9999


@pytest.fixture
def padded_batches(monkeypatch):
    """Make the CPU take the path of a GPU."""
    monkeypatch.setattr("lib.recognizers.kernels.is_available", lambda _device: False)
    monkeypatch.setattr(CTC, "_uses_padded_batches", True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "config"), MODELS)
def test_a_batch_gives_each_clip_its_own_attack_gradient(
    save_tiny_model, clips, padded_batches, kind, config, device
):
    asr, targets = (
        lib.load_recognizer(save_tiny_model(kind, **config), device=device),
        ["go on", "no", "stop"],
    )
    waveforms = [torch.tensor(clip, device=device, requires_grad=True) for clip in clips]
    with set_float32_precision(asr.device, "ieee"):
        queries = list(map(Query, waveforms, targets, (True, False, True)))
        outputs = asr.compute_attack_losses(queries)
        gradients = torch.autograd.grad([output.loss for output in outputs], waveforms)
        for query, output, gradient in zip(queries, outputs, gradients, strict=True):
            (expected,) = asr.compute_attack_losses([query])
            assert output.value == pytest.approx(expected.value, rel=1e-5)
            assert (
                cosine_similarity(gradient, torch.autograd.grad(expected.loss, query.waveform)[0], dim=0)
                > 0.9999
            )


def test_a_whisper_batch_gives_each_query_its_own_loss(clips):
    asr, waveforms = lib.load_recognizer("whisper-tiny"), list(map(torch.tensor, clips))
    queries = [Query(waveforms[0], "go on"), Query(waveforms[1], "a longer sentence than that", False)]
    with torch.no_grad():
        expected = [asr.compute_attack_losses([query])[0].value for query in queries]
        assert [output.value for output in asr.compute_attack_losses(queries)] == pytest.approx(
            expected, rel=1e-3
        )


def start_attacks(asr, clips):
    """Attacks of every kind, which finish at different steps."""
    defense = resolve_defense(asr, condition("k=3 then uniform 30"), 0)
    pairs = [
        (CarliniWagnerConfig(steps=3), Request(asr, clips[0], Goal("go on"))),
        (CarliniWagnerConfig(steps=1, snr_db=20), Request(asr, clips[1], Goal("no"))),
        (AdaptiveConfig(steps=2, snr_db=25), Request(asr, clips[2], Goal("stop"), defense)),
        (PgdConfig(steps=1, peak_db=-30), Request(asr, clips[1], Goal("up"))),
        (ImperceptibleConfig(steps=2), Request(asr, clips[2], Goal("up"))),
        (OverTheAirConfig(steps=1), Request(asr, clips[0], Goal("up"))),
        (
            SpanConfig(steps=2, snr_db=20),
            Request(asr, clips[0], Goal("up", is_partial=True), span=(8000, 16000)),
        ),
    ]
    return [ATTACKS[type(config)](request, config) for config, request in pairs]


@pytest.mark.parametrize("device", DEVICES)
def test_the_loop_gives_each_attack_of_a_batch_its_own_result(save_tiny_model, clips, padded_batches, device):
    asr = lib.load_recognizer(save_tiny_model(), device=device)
    run_attacks(asr, batch := start_attacks(asr, clips))
    assert [attack.step_count for attack in batch] == [3, 1, 2, 1, 2, 1, 2]
    assert {attack.perturbation.device.type for attack in batch} == {device}
    for batched, alone in zip(batch, start_attacks(asr, clips), strict=True):
        run_attacks(asr, [alone])
        first, second = batched.get_result(), alone.get_result()
        assert np.corrcoef(first.audio - first.clean, second.audio - first.clean)[0, 1] > 0.99


def test_a_padded_batch_gives_the_real_model_its_own_transcripts(asr, clips):
    assert asr._transcribe_padded(clips) == [asr.transcribe(clip) for clip in clips]


@pytest.mark.parametrize("device", DEVICES)
def test_transcribe_batch_equals_transcribe_at_any_length(save_tiny_model, clips, device):
    asr = lib.load_recognizer(save_tiny_model(), device=device)
    audios = [*clips, np.zeros(0), clips[0][:100], np.resize(clips[0], 31 * 16000), torch.tensor(clips[1])]
    assert asr.transcribe_batch(iter(audios)) == [asr.transcribe(audio) for audio in audios]
    assert asr.transcribe_batch([]) == []


@given(st.lists(st.integers(1, 50), max_size=20), st.integers(1, 200))
def test_batches_hold_every_clip_once_and_fit_the_limit(lengths, max_samples):
    batches = list(group_by_length(lengths, max_samples))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(each) == 1 or len(each) * max(lengths[i] for i in each) <= max_samples for each in batches)
