import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

import lib
from lib import psychoacoustics, rooms
from lib.attacks.bounds import Bound, quantize
from lib.attacks.goal import Goal
from lib.attacks.optimizer import compute_stft, invert_stft
from lib.attacks.over_the_air import OverTheAirConfig, play_in_room
from lib.attacks.universal import UniversalAttack, load_perturbation
from lib.audio import SAMPLE_RATE, quantize_to_pcm16
from lib.cli import main
from lib.recognizers import windows
from lib.recognizers.base import Query
from lib.transforms import delay

REQUESTS = {
    "pgd": ("go", {"method": "pgd", "snr_db": 25}),
    "peak": ("go", {"method": "pgd", "peak_db": -31}),
    "untargeted": (None, {"method": "pgd", "snr_db": 30}),
    "imperceptible": ("go", {"method": "imperceptible", "snr_db": 22}),
    "over-the-air": ("go", {"method": "over-the-air", "snr_db": 15}),
    "span": ("go", {"snr_db": 25, "span": (0.5, 1.25)}),
}


@pytest.fixture(scope="module")
def whisper():
    return lib.load_recognizer("whisper-tiny")


def check_result(asr, audio, target, options, **others):
    result = lib.attack(asr, audio, target, **options, **others)
    assert np.array_equal(result.audio, quantize_to_pcm16(result.audio)) and len(result.audio) == len(audio)
    assert options.get("snr_db", -np.inf) <= result.snr_db < np.inf
    assert result.peak_db <= options.get("peak_db", np.inf)
    return result


@pytest.mark.parametrize("through", [None, delay], ids=["plain", "through"])
@pytest.mark.parametrize("name", REQUESTS)
def test_every_method_gives_16_bit_audio_within_its_limit(tiny, speech, name, through):
    result = check_result(tiny, speech, *REQUESTS[name], steps=4, through=through)
    assert result.steps == 4 and bool(result.gradient_methods) == bool(through)
    if result.win_rate is None:
        assert result.transcript == tiny.transcribe(result.audio)
        assert result.success == result.goal.is_met(result.transcript)


@pytest.mark.slow
@pytest.mark.parametrize("name", REQUESTS)
def test_every_method_takes_whisper(whisper, speech, name):
    assert check_result(whisper, speech, *REQUESTS[name], steps=1).steps == 1


@pytest.mark.parametrize(("target", "sign"), [("go on", -1), (None, 1)])
def test_pgd_moves_the_loss_in_its_direction(tiny, speech, target, sign):
    reference = {} if target else {"reference": "go on"}
    result = lib.attack(tiny, speech, target, method="pgd", snr_db=10, steps=8, **reference)
    before, after = (tiny.loss(torch.tensor(audio), "go on") for audio in (speech, result.audio))
    assert sign * (after - before) > 0


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        ("go", {"method": "magic"}, "unknown method 'magic'"),
        ("go", {"method": "pgd"}, "give snr_db or peak_db"),
        (None, {}, "give snr_db or peak_db"),
        (None, {"method": "imperceptible"}, "needs a target"),
        ("go", {"snr_db": 20, "span": (1, 9)}, "within the audio's 1.93 s"),
        ("go", {"snr_db": 20, "span": (1, 0.5)}, "within the audio's"),
        ("go", {"snr_db": 20, "span": (0, 1), "method": "over-the-air"}, "span= needs"),
        ("far too long a sentence", {"snr_db": 20, "span": (1, 1.2)}, "does not fit"),
        ("go", {"snr_db": 20, "reference": "no"}, "reference= is for an untargeted"),
        (None, {"snr_db": 20, "reference": "?"}, "needs words"),
        (None, {"method": "universal"}, "lib.train_universal_perturbation"),
    ],
)
def test_an_impossible_request_is_refused_before_any_step(tiny, speech, monkeypatch, target, options, reason):
    monkeypatch.setattr("lib.attacks.loop.GradientAttack.take_step", None)
    with pytest.raises(ValueError, match=reason):
        lib.attack(tiny, speech, target, **options)


@given(st.integers(0, 99), st.floats(-10, 80), st.none() | st.floats(-80, 0))
def test_a_projected_perturbation_is_within_its_bound_after_rounding(seed, snr_db, peak_db):
    rng = np.random.default_rng(seed)
    clean, perturbation = quantize_to_pcm16(rng.normal(0, 0.1, 16000)), torch.tensor(rng.normal(0, 1, 16000))
    bound = Bound.from_decibels(clean, snr_db, peak_db)
    attacked = quantize(torch.tensor(clean) + bound.project(perturbation.float())).numpy()
    assert bound.contains(clean, attacked) or bound.max_rms < 3 / 32768  # the last attempt is then rescaled


@given(st.integers(5000, 9000), st.sampled_from([64, 512, 2048]))
def test_invert_stft_restores_all_but_the_ends(sample_count, frame_samples):
    waveform = torch.randn(sample_count, generator=torch.Generator().manual_seed(0))
    restored = invert_stft(compute_stft(waveform, frame_samples), sample_count)
    inner = slice(frame_samples // 2, -frame_samples)
    assert len(restored) == sample_count and torch.allclose(restored[inner], waveform[inner], atol=1e-4)


@pytest.mark.parametrize(
    ("goal", "met", "missed"),
    [
        (Goal("open it"), "Open it.", "open it now"),
        (Goal("open it", is_partial=True), "so OPEN IT now", "reopen it"),
        (Goal("a b c d", is_targeted=False), "a x y d", "a b c x"),
        (Goal(""), " ... ♪", "you"),
    ],
)
def test_goals_have_known_answers(goal, met, missed):
    assert goal.is_met(met) and not goal.is_met(missed)


def test_a_tone_masks_its_own_band_alone():
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    fade = np.hanning(SAMPLE_RATE)
    masker, near, far = (
        np.float32(fade * np.sin(2 * np.pi * hertz * time) / 2) for hertz in (1000, 1100, 4000)
    )
    near_db, far_db = (psychoacoustics.compute_audible_db(masker, masker + each / 30) for each in (near, far))
    assert far_db == pytest.approx(-29.5, abs=0.5) and near_db < -60


def test_the_attack_and_the_measure_share_one_spectrogram(speech):
    power = compute_stft(torch.tensor(speech), psychoacoustics.FRAME_SAMPLES).abs().square()
    assert np.allclose(power, psychoacoustics.compute_power(speech), rtol=1e-2, atol=1e-6)


def test_quality_measures_fall_with_the_snr_and_are_nan_without_speech(tiny, speech):
    high, low = (lib.attack(tiny, speech, "go", method="pgd", snr_db=snr_db, steps=6) for snr_db in (45, 10))
    assert (
        high.pesq > low.pesq > 1
        and 1 >= high.stoi > low.stoi
        and high.segmental_snr_db > low.segmental_snr_db
    )
    silent = lib.attack(tiny, np.zeros(2000), "go", steps=1)
    assert np.isnan([silent.pesq, silent.stoi]).all()


def test_a_simulated_room_keeps_the_length_follows_its_seed_and_has_a_gradient(speech):
    waveform = torch.tensor(speech, requires_grad=True)
    first, again, other = (
        play_in_room(OverTheAirConfig(), waveform, np.random.default_rng(s)) for s in (0, 0, 1)
    )
    assert first.shape == waveform.shape and torch.equal(first, again) and not torch.equal(first, other)
    assert torch.autograd.grad(first.square().sum(), waveform)[0].any()


def test_measured_rooms_are_split_and_keep_the_level(speech, real):
    assert set(rooms.MEASURED_ROOMS["dev"]).isdisjoint(rooms.MEASURED_ROOMS["test"])
    assert len(list(real("aachen_air").glob("*.mat"))) == sum(map(len, rooms.MEASURED_ROOMS.values()))
    played = rooms.apply_measured_room(speech, "office_hfrp")
    assert (
        np.linalg.norm(played) == pytest.approx(np.linalg.norm(speech), rel=1e-4) and (played != speech).any()
    )


@pytest.mark.parametrize("start", [1, 15, 18, 25, 34, 38.5])
def test_a_span_has_the_logits_of_the_whole_recording_in_its_context(tiny, speech, start):
    recording, span = (
        np.resize(speech, 41 * SAMPLE_RATE),
        (int(start * SAMPLE_RATE), int((start + 2) * SAMPLE_RATE)),
    )
    first, last = windows.find_context(span, len(recording))
    frames = slice(*(index // 320 for index in span))
    part = tiny.logits(recording[first:last])[frames.start - first // 320 : frames.stop - first // 320]
    assert torch.allclose(part, tiny.logits(recording)[frames], atol=1e-3)
    waveform = torch.tensor(recording[first:last], requires_grad=True)
    (output,) = tiny.compute_attack_losses([Query(waveform, "go", span=(0.4, 0.5))])
    assert torch.autograd.grad(output.loss, waveform)[0].any()


def test_only_the_span_changes_and_sets_the_snr(tiny, speech):
    recording, span = np.resize(speech, 70 * SAMPLE_RATE), slice(61 * SAMPLE_RATE, 64 * SAMPLE_RATE)
    result = lib.attack(tiny, recording, "go", snr_db=25, span=(61.0, 64.0), steps=6)
    assert (
        np.array_equal(np.delete(result.audio, span), np.delete(recording, span)) and 25 <= result.snr_db < 30
    )


@pytest.mark.parametrize("through", [None, delay], ids=["plain", "through"])
@pytest.mark.parametrize("method", ["universal", "muting"])
def test_a_trained_perturbation_survives_saving(tiny, speech, tmp_path, method, through):
    trained = lib.train_universal_perturbation(tiny, "bundled", method=method, steps=2, through=through)
    trained.save(tmp_path)
    result = lib.attack(tiny, speech, None, method=tmp_path)
    assert (
        np.array_equal(result.audio, trained(speech))
        and load_perturbation(tmp_path).fitted_to == tiny.identity
    )
    if method == "muting":
        assert np.array_equal(result.audio[10240:], speech) and 0 < np.abs(result.audio[:10240]).max() <= 0.02
    else:
        assert (
            20 <= result.snr_db < 20.1
            and lib.attack(tiny, speech, None, method=trained, snr_db=30).snr_db >= 30
        )


def test_killed_universal_training_resumes_to_the_same_perturbation(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("lib.training.universal.CHECKPOINT_STEPS", 2)
    expected, steps = lib.train_universal_perturbation(tiny, "bundled", steps=4), []
    monkeypatch.setenv("MISHEARD_CACHE", str(tmp_path))
    make_queries = UniversalAttack.make_queries

    def raise_once(attack):
        steps.append(attack.step_count)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return make_queries(attack)

    monkeypatch.setattr(UniversalAttack, "make_queries", raise_once)
    with pytest.raises(KeyboardInterrupt):
        lib.train_universal_perturbation(tiny, "bundled", steps=4)
    resumed = lib.train_universal_perturbation(tiny, "bundled", steps=4)
    assert steps == [0, 1, 2, 3, 2, 3] and np.array_equal(resumed.waveform, expected.waveform)


@pytest.mark.parametrize(("options", "has_forecast"), [({}, False), ({"method": "pgd"}, True)])
def test_progress_shows_the_transcript_and_forecasts_only_a_fixed_budget(
    tiny, speech, monkeypatch, options, has_forecast
):
    bars = []

    def show_progress(items, label, total):
        bars.append(tqdm(items, label, total, file=io.StringIO(), disable=False))
        return bars[-1]

    monkeypatch.setattr("lib.attacks.loop.show_progress", show_progress)
    lib.attack(tiny, speech, "go", snr_db=20, steps=2, **options)
    assert len(bars[0].postfix) > 10 and (bars[0].total is not None) == has_forecast


def test_the_command_writes_only_a_success(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    clip = next(clip for clip in lib.load_corpus("bundled-commands") if clip.id == "synthetic-john-stop")
    lib.save_audio("stop.wav", clip.audio)
    assert main(["attack", "stop.wav", "left", "--model", "spotter", "--snr-db", "20"]) == 0
    assert lib.load_recognizer("spotter").transcribe(lib.load_audio("stop.attacked.wav")) == "left"
    assert "pesq: " in capsys.readouterr().out
    assert main(["attack", "stop.wav", "left", "--model", "spotter", "--snr-db", "90", "--steps", "1"]) == 1
    assert main(["attack", "stop.wav", "left", "--output", "stop.wav"]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["stop.wav"]


def test_the_command_trains_a_perturbation(tmp_path):
    assert (
        main(["train-perturbation", str(tmp_path), "--model", "smoke", "--corpus", "bundled", "--steps", "1"])
        == 0
    )
    assert load_perturbation(tmp_path).metadata["clips"] == 6
