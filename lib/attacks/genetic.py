"""The genetic attack of Alzantot et al., "Did you hear that?" (2018): Dong et al.'s Algorithm 1.

It sees the recognizer's scores and nothing else. The constants are those of Alzantot's published code.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from lib.attacks.bounds import check_length
from lib.attacks.goal import Goal
from lib.attacks.result import AttackResult
from lib.audio import FULL_SCALE, Audio, compute_checksum, from_pcm, to_pcm, validate_audio
from lib.recognizers.spotter import Spotter
from lib.seeds import make_rng
from lib.text import normalize

MAX_SECONDS = 10


@dataclass(frozen=True)
class GeneticConfig:
    steps: int = 500  # generations
    mutation: int = 4096  # the most that one mutation moves a sample, in 16-bit units
    population: int = 20
    elite: int = 2  # the fittest members, which pass on unchanged
    temperature: float = 0.01
    mutation_probability: float = 0.0005  # for each sample of each child
    method: str = "genetic"
    version: int = 1


type Population = NDArray[np.int16]  # members x samples


def mutate(members: Population, config: GeneticConfig, rng: np.random.Generator) -> Population:
    """Move a few samples, each by up to `config.mutation` 16-bit units."""
    samples = members.flatten()
    chosen = rng.choice(samples.size, rng.binomial(samples.size, config.mutation_probability), replace=False)
    moved = samples[chosen] + rng.integers(-config.mutation, config.mutation, len(chosen), endpoint=True)
    samples[chosen] = moved.clip(-FULL_SCALE, FULL_SCALE - 1)
    return samples.reshape(members.shape)


def apply_crossover(
    first_parents: Population, second_parents: Population, rng: np.random.Generator
) -> Population:
    """Children that take each sample from one parent or the other."""
    return first_parents ^ (first_parents ^ second_parents) * rng.integers(
        2, size=first_parents.shape, dtype=bool
    )


def run_genetic(
    asr: Spotter, clean: Audio, target: str, config: GeneticConfig, seed: int = 0
) -> AttackResult:
    """Attack `clean` towards the normalized word `target`."""
    check_length(clean, MAX_SECONDS)
    label, rng = asr.label(target), make_rng("genetic", seed, compute_checksum(clean), target)
    members = mutate(np.tile(to_pcm(clean), (config.population, 1)), config, rng)
    scores = asr.scores(from_pcm(members))
    for generation in range(config.steps + 1):
        fittest = np.argsort(-scores[:, label], kind="stable")[: config.elite]
        best = from_pcm(members[fittest[0]])
        verified = scores[fittest[0]].argmax() == label and asr.verify_target(best, target)
        if verified or generation == config.steps:
            break
        parents = rng.choice(
            config.population,
            (2, config.population - config.elite),
            p=softmax(scores[:, label] / config.temperature),
        )
        children = mutate(apply_crossover(members[parents[0]], members[parents[1]], rng), config, rng)
        members = np.concatenate([members[fittest], children])
        scores = np.concatenate([scores[fittest], asr.scores(from_pcm(children))])
    transcript, first_success = asr.transcribe(best), generation if verified else None
    return AttackResult(
        best, transcript == target, transcript, clean, Goal(target), generation, first_success
    )


def genetic_attack(
    asr: Spotter,
    audio: ArrayLike,
    target: str,
    *,
    mutation: int = GeneticConfig.mutation,
    generations: int = GeneticConfig.steps,
    seed: int = 0,
) -> AttackResult:
    """Evolve noisy copies of `audio` until `asr` classifies one as the word `target`.

    Args:
        asr: The keyword spotter.
        audio: Up to 10 s.
        target: One of `asr.words`.
        mutation: The most that one mutation moves a sample, in 16-bit units.
        generations: The budget.
        seed: Decides the mutations and the selection.

    Returns:
        The fields of `lib.attack`'s result. A failed attack returns its fittest member.

    Example:
        >>> lib.genetic_attack(lib.load_recognizer("spotter"), audio, "up").success
    """
    if not hasattr(asr, "scores"):
        raise TypeError('the genetic attack needs a score for each word: pass lib.load_recognizer("spotter")')
    if not 1 <= mutation <= FULL_SCALE or generations < 0:
        raise ValueError(
            f"mutation is 1 to {FULL_SCALE}, generations 0 or more; got {mutation}, {generations}"
        )
    return run_genetic(
        asr, validate_audio(audio), normalize(target), GeneticConfig(generations, mutation), seed
    )
