from dataclasses import replace

import numpy as np
import pytest
import torch

import lib
from lib import transforms
from lib.attack_sets import NO_LIMIT_DB, SnrSweepConfig, run_snr_sweep
from lib.attacks.adaptive import AdaptiveConfig
from lib.attacks.approximations import APPROXIMATIONS
from lib.attacks.gradients import apply_to_array, make_differentiable
from lib.audio import quantize_to_pcm16
from lib.defenses.augmentation import augment_waveform
from lib.defenses.conditions import condition
from lib.store import Store

CONFIG = AdaptiveConfig()


def compute_gradient(transform, audio, index):
    waveform = torch.tensor(audio, requires_grad=True)
    output = make_differentiable(transform, audio)(waveform, np.random.default_rng(0))
    return torch.autograd.grad(output[index], waveform)[0].numpy()


@pytest.mark.parametrize(
    ("transform", "source", "slope"),
    [
        (lambda waveform: waveform.flip(0) * 0.5, -1001, 0.5),  # torch's own
        (lambda waveform: torch.round(waveform * 0.5 * 128) / 128, 1000, 0.5),  # through a staircase
        (lambda waveform: (waveform * 128).int().float() / 128, 1000, 1),  # torch, with no gradient
        (lambda audio: np.round(audio * 128) / 128, 1000, 1),
        (transforms.delay, 1000 - 81, 1),
        (lambda audio: np.array(audio[200:]), 1200, 1),
        (transforms.chain(transforms.delay, lambda waveform: waveform * 0.25), 1000 - 81, 0.25),
    ],
)
def test_a_gradient_reaches_the_sample_that_the_output_came_from(speech, transform, source, slope):
    found = compute_gradient(transform, speech, 1000)
    assert found[source] == pytest.approx(slope) and np.count_nonzero(found) == 1


@pytest.mark.parametrize("name", ["q=6", "k=3", "n=3 db3 then q=7", "uniform 30", "silence removal", "delay"])
def test_a_differentiable_transform_gives_the_real_ones_samples(speech, name):
    path = make_differentiable(condition(name), speech)
    real = quantize_to_pcm16(transforms.chain(condition(name))(speech, np.random.default_rng(0)))
    assert np.array_equal(apply_to_array(path, speech, np.random.default_rng(0)), real)


@pytest.mark.parametrize("name", ["n=1 db1", "n=2 db4", "n=5 db2", "k=3", "window=4"])
def test_an_approximation_agrees_with_its_filter_away_from_the_ends(name):
    audio, step = np.random.default_rng(0).normal(0, 0.003, 9001).cumsum().astype(np.float32), condition(name)
    ours = APPROXIMATIONS[step.func](torch.tensor(audio), **step.keywords).numpy()
    assert np.abs(ours - step(audio))[200:-200].max() < 1e-4


@pytest.mark.slow
def test_an_attack_through_a_delay_survives_it(asr, bundled):
    example = lib.attack(asr, bundled[1].clean, bundled[1].target, snr_db=25, through=transforms.delay)
    assert example.success and example.win_rate == 1 and example.snr_db >= 25
    assert lib.normalize(asr.transcribe(transforms.delay(example.audio))) == bundled[1].target


@pytest.mark.slow
def test_an_attack_through_the_noise_defense_holds_on_other_seeds(asr, bundled):
    example = lib.attack(asr, bundled[1].clean, bundled[1].target, snr_db=25, through="noise")
    assert example.success and lib.normalize(asr.transcribe(example.audio)) == bundled[1].target
    assert sum(lib.detect(asr, example.audio, "noise", seed=seed).adversarial for seed in range(5)) <= 1


@pytest.mark.parametrize(
    "through", [augment_waveform, condition("uniform 30"), condition("n=2 db4 then q=4")]
)
@pytest.mark.parametrize("goal", [None, 55, -40])
def test_a_failure_is_16_bit_audio_within_the_bound(tiny, speech, through, goal):
    example = lib.attack(tiny, speech[:8000], "go", snr_db=goal, steps=3, through=through)
    assert not example.success and example.win_rate == 0 and example.steps == 3
    assert np.array_equal(example.audio, quantize_to_pcm16(example.audio))
    assert (CONFIG.start_db if goal is None else goal) <= example.snr_db < np.inf


@pytest.mark.parametrize(
    ("listen", "success"),
    [
        (lambda asr, audio, rng: ("go", 1), True),
        (lambda asr, audio, rng: ("go", 2), False),
        (lambda asr, audio, rng: ("no", 0), False),
        (lambda asr, audio, rng: ("go" if rng.random() < 0.1 else "no", 0), False),
    ],
)
def test_success_is_the_target_with_no_alarm_on_most_draws(tiny, speech, listen, success):
    defense = lib.Defense(listen, threshold=1)
    assert lib.attack(tiny, speech[:8000], "go", snr_db=20, steps=1, through=defense).success == success


def test_a_defense_with_randomness_of_its_own_is_evaluated_on_every_draw(tiny, speech):
    answers = iter(["go", "no", "no", "go", "no"])
    defense = lib.Defense(lambda asr, audio, rng: (next(answers), 0))
    assert lib.attack(tiny, speech[:8000], "go", snr_db=20, steps=0, through=defense).win_rate == 0.4


def test_evaluation_never_gets_a_draw_that_a_step_used(tiny, speech):
    steps, outcomes = [], []

    def path(waveform, rng):
        steps.append(rng.random())
        return waveform

    defense = lib.Defense(lambda asr, audio, rng: ("no", outcomes.append(rng.random()) or 0), (path,))
    lib.attack(tiny, speech[:8000], "go", snr_db=20, steps=4, through=defense)
    assert (
        len(set(outcomes)) >= CONFIG.evaluation_trial_count
        and len(set(steps)) >= 4
        and set(outcomes).isdisjoint(steps)
    )


def test_without_a_goal_each_success_tightens_the_bound(tiny, speech):
    defense = lib.Defense(lambda asr, audio, rng: ("no" if np.array_equal(audio, speech) else "go", 0))
    example = lib.attack(tiny, speech, "go", steps=30, through=defense)
    assert example.success and example.first_success == 10
    assert example.snr_db >= CONFIG.start_db + 2 * CONFIG.tighten_db


@pytest.mark.parametrize(
    ("through", "error", "reason"),
    [
        ("magic", ValueError, "unknown defense 'magic': give consensus"),
        ("temporal-dependency", ValueError, "no path"),
        (lib.recover, TypeError, "give a defense's name"),
    ],
)
def test_a_defense_that_cannot_be_attacked_raises_with_the_cause(asr, speech, through, error, reason):
    with pytest.raises(error, match=reason):
        lib.attack(asr, speech, "go", through=through)


def test_snr_sweep_reaches_no_limit_resumes_and_repeats_for_another_defense(tiny, bundled, tmp_path):
    def sweep(detector):
        store, config = Store(tmp_path), SnrSweepConfig(1, 1, [25], [10])
        examples = run_snr_sweep(tiny, bundled[1:2], {"mine": detector.defense}, config, store, 1)
        return [each for each in examples if each.defense], store.counts["adaptive-attacks", "measured"]

    fit = lib.fit_detector(tiny, "uniform 30", bundled, false_alarms=0.4, workers=1)
    examples, _ = sweep(fit)
    assert [each.snr_limit_db for each in examples] == [20, 10, NO_LIMIT_DB]
    assert all(len(each.audio) == len(each.clean) and not each.success for each in examples)
    assert sweep(fit) == (examples, 0)
    assert sweep(replace(fit, threshold=0.99))[1] == 3
    assert sweep(replace(fit, threshold=0.99, transform=condition("uniform 50")))[1] == 3


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda audio: torch.as_tensor(audio).round(decimals=2), "autograd"),
        (condition("k=3"), "differentiable approximation"),
        (lambda audio: np.round(audio, 2), "straight-through"),
    ],
)
def test_the_result_names_its_gradient_method(tiny, speech, transform, expected):
    assert lib.attack(tiny, speech, "go", steps=0, through=transform).gradient_methods == (expected,)
