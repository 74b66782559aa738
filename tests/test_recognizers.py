import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import transformers
from torch.nn.functional import cosine_similarity

import lib
from lib.recognizers import PINNED, ctc, kernels, transcribe_with_cache
from lib.recognizers.features import extract_features
from lib.recognizers.surrogate import make_surrogate
from lib.recognizers.whisper import enable_timestamps


def compute_gradient(asr, audio, text):
    waveform = torch.tensor(audio, requires_grad=True)
    return torch.autograd.grad(asr.loss(waveform, text), waveform)[0]


@pytest.fixture(scope="module")
def whisper():
    return lib.load_recognizer("whisper-tiny")


@pytest.fixture(params=["synthetic", "real"])
def clips(request, bundled, real):
    if request.param == "real":
        real()
    return [
        example.audio for example in (bundled if request.param == "synthetic" else lib.load_examples())[:5]
    ]


def test_wav2vec2_equals_stock_transformers(asr, clips):
    name = "facebook/wav2vec2-base-960h"
    processor = transformers.AutoProcessor.from_pretrained(name, revision=PINNED[name])
    model = transformers.AutoModelForCTC.from_pretrained(name, revision=PINNED[name])
    for audio in clips:
        logits = model(**processor(audio, sampling_rate=16000, return_tensors="pt")).logits
        assert asr.transcribe(audio) == processor.batch_decode(logits.argmax(-1))[0]


def test_whisper_equals_stock_transformers(whisper, speech):
    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(name, revision=PINNED[name])
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, revision=PINNED[name])
    tokens = model.generate(**processor(speech, sampling_rate=16000, return_tensors="pt"), language="en")
    assert whisper.transcribe(speech) == processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
    assert lib.normalize(whisper.transcribe(speech)) == "the front door is locked"


def test_whisper_transcribes_past_thirty_seconds(whisper, speech):
    last = lib.load_corpus("bundled")[0]
    audio = np.concatenate([speech, np.zeros(29 * 16000, np.float32), last.audio])
    assert last.text in lib.normalize(whisper.transcribe(audio))


@pytest.mark.parametrize("name", ["asr", "whisper"])
def test_the_loss_prefers_the_truth_and_has_a_finite_gradient(request, name, speech):
    model, waveform = request.getfixturevalue(name), torch.tensor(speech)
    assert model.loss(waveform, "The front door is locked.") < 3 < model.loss(waveform, "Open the garage.")
    assert compute_gradient(model, speech, "Open the garage.").abs().max() > 0
    assert compute_gradient(model, np.zeros_like(speech), "Open the garage.").isfinite().all()


@pytest.mark.parametrize("kind", ["Wav2Vec2", "Whisper", "SeamlessM4T", "Parakeet"])
def test_front_ends_equal_the_stock_extractors(kind, speech):
    extractor = getattr(transformers, f"{kind}FeatureExtractor")()
    stock = extractor(speech, sampling_rate=16000, return_tensors="pt")[extractor.model_input_names[0]]
    ours = extract_features(extractor, torch.tensor(speech))
    assert stock.shape[1] - ours.shape[1] in (0, 1)  # a frame of padding, which the model masks
    assert torch.allclose(ours, stock[:, : ours.shape[1]], atol=5e-3)


@pytest.mark.parametrize(
    ("kind", "extractor", "config"),
    [
        ("wav2vec2", None, {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}),
        ("hubert", None, {}),
        ("wavlm", None, {}),
        ("wav2vec2-bert", transformers.SeamlessM4TFeatureExtractor, {}),
        ("parakeet_ctc", transformers.ParakeetFeatureExtractor, {}),
    ],
)
def test_other_ctc_models_load_from_a_directory_and_can_be_attacked(
    save_tiny_model, speech, kind, extractor, config
):
    model = lib.load_recognizer(save_tiny_model(kind, extractor and extractor(), **config))
    example = lib.attack(model, speech, "go on", snr_db=10, steps=5)
    assert example.transcript == model.transcribe(example.audio)
    assert model.loss(torch.tensor(example.audio), "go on") < model.loss(torch.tensor(speech), "go on")


@pytest.mark.skipif(not kernels.is_available(torch.device("cpu")), reason="oneDNN kernels are for x86")
@pytest.mark.parametrize(("has_int8", "min_cosine"), [(False, 0.9999), (True, 0.99)])
def test_in_float32_the_fast_layers_equal_the_stock_ones(tiny, speech, monkeypatch, has_int8, min_cosine):
    if not has_int8:
        monkeypatch.setattr("lib.recognizers.int8.is_supported", lambda: False)
    monkeypatch.setattr(kernels, "get_fastest_dtype", lambda: torch.float32)
    monkeypatch.setattr("lib.recognizers.surrogate._reshape_gradient", lambda *_: None)
    monkeypatch.setattr("lib.recognizers.surrogate.SHARP_LAYERS", 0)
    waveform = torch.tensor(speech, requires_grad=True)
    stock, fast = (model(waveform[None]).logits for model in (tiny.model, make_surrogate(tiny.model)))
    assert torch.allclose(stock, fast, atol=1e-3)
    gradients = [torch.autograd.grad(logits[..., 5].sum(), waveform)[0] for logits in (stock, fast)]
    assert cosine_similarity(*gradients, dim=0) > min_cosine


def test_attacking_leaves_the_model_as_it_was(save_tiny_model, speech):
    model = lib.load_recognizer(save_tiny_model(), device="cpu")
    before = compute_gradient(model, speech, "go")
    lib.attack(model, speech, "go", steps=1)
    assert torch.equal(compute_gradient(model, speech, "go"), before)


def test_lengths_at_the_limits(tiny):
    assert tiny.transcribe(np.zeros(0)) == tiny.transcribe(np.zeros(100)) == ""
    with pytest.raises(ValueError, match=r"5\.0 hours of audio are past the limit"):
        tiny.transcribe(np.broadcast_to(0.0, 5 * 3600 * 16000))


def test_a_directory_is_identified_by_its_contents(save_tiny_model):
    directory = save_tiny_model()
    old = lib.load_recognizer(directory)
    shutil.copy(save_tiny_model(seed=1) / "model.safetensors", directory / "new")
    (directory / "new").replace(directory / "model.safetensors")
    assert lib.load_recognizer(directory).identity != old.identity
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(pickle.dumps(old))


def test_an_unknown_or_untrained_model_is_refused(tiny, save_tiny_model):
    with pytest.raises(ValueError, match="wav2vec2, whisper-tiny"):
        lib.load_recognizer("deepspeech")
    tiny.model.base_model.save_pretrained(directory := save_tiny_model())
    with pytest.raises(ValueError, match="not trained to transcribe"):
        lib.load_recognizer(directory)


@pytest.mark.parametrize(("identity", "calls"), [(None, 3), ("counter 1", 2)])
def test_only_a_recognizer_with_an_identity_is_cached(speech, identity, calls):
    class Counter:
        calls = 0

        def transcribe(self, audio):
            self.calls += 1
            return str(len(audio))

    counter = Counter()
    counter.identity = identity
    assert [transcribe_with_cache(counter, speech[:n]) for n in (5, 5, 6)] == ["5", "5", "6"]
    assert counter.calls == calls


def test_the_fast_copy_is_within_a_near_tie_of_the_stock_model(asr, clips):
    fast = kernels.make_accelerated_copy(asr.model, torch.float32)
    for audio in clips:
        with torch.no_grad():
            assert (
                asr._forward(fast, torch.tensor(audio)) - asr._compute_stock_logits(audio)
            ).abs().max() < ctc.NEAR_TIE / 2


def test_the_stock_model_settles_a_near_tie(tiny, speech, monkeypatch):
    stock = tiny._decode(tiny._compute_stock_logits(speech).argmax(-1)).strip()
    monkeypatch.setattr(ctc.CTC, "_forward", lambda *_: torch.zeros(9, tiny.model.config.vocab_size))
    assert tiny.transcribe(speech) == stock != ""


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("settings", [None, {"num_beams": 4, "do_sample": True, "repetition_penalty": 9.0}])
def test_a_whisper_directory_decodes_greedily_whatever_its_generation_config(
    whisper, speech, tmp_path, settings
):
    for part in (whisper.model, whisper.extractor, whisper.tokenizer):
        part.save_pretrained(tmp_path)
    path = tmp_path / "generation_config.json"
    edit_json(path, **settings) if settings else path.unlink()
    copy, waveform = lib.load_recognizer(tmp_path), torch.tensor(speech)
    text = whisper.transcribe(twice := np.tile(speech, 2))
    assert copy.transcribe(twice) == text and copy.loss(waveform, text) == whisper.loss(waveform, text)
    assert copy.model.generation_config.to_dict() == whisper.model.generation_config.to_dict()
    assert "door" in enable_timestamps(copy).transcribe(speech)


@pytest.mark.parametrize(
    ("file_name", "changes"),
    [("config.json", {"pad_token_id": 1}), ("tokenizer_config.json", {"do_lower_case": True})],
)
def test_the_loss_follows_the_decoder(save_tiny_model, tiny, speech, file_name, changes):
    edit_json((directory := save_tiny_model()) / file_name, **changes)
    other, waveform = lib.load_recognizer(directory, device="cpu"), torch.tensor(speech)
    assert other.transcribe(speech) == tiny.transcribe(speech)
    assert other.loss(waveform, "the door") == tiny.loss(waveform, "the door")


def test_inference_mode_does_not_break_a_later_attack(save_tiny_model, speech):
    with torch.inference_mode():
        asr = lib.load_recognizer(save_tiny_model(), device="cpu")
        lib.recover(asr, speech)
        inside = lib.attack(asr, speech, "go", steps=2)
    assert np.array_equal(lib.attack(asr, speech, "go", steps=2).audio, inside.audio) and inside.steps == 2


def test_without_the_private_operators_the_stock_layers_run(save_tiny_model, tiny, speech, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("no such operator")

    expected = tiny.transcribe(speech)
    monkeypatch.setattr(kernels, "_multiply", raise_error)
    monkeypatch.setattr(kernels, "_has_packed_operators", kernels._has_packed_operators.__wrapped__)
    asr = lib.load_recognizer(save_tiny_model(), device="cpu")
    assert asr.transcribe(speech) == expected and lib.attack(asr, speech, "go", steps=1).steps == 1
