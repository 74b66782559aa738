"""The `misheard` command. Heavy imports wait until a command needs them."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from lib import files

# The corpora with stored attacks, and the profile's parameters that say how many clips of each split.
ATTACKED_CORPORA: dict[str, dict[str, str]] = {
    "test-clean": {"dev": "dev_clips", "test": "test_clips"},
    "common-voice": {"test": "voice_clips"},
    "speech-commands": {"test": "command_clips"},
    "bundled": {},
}
CORPUS_PARAMETERS = ("corpus", "command_corpus", "digit_corpus")


def _run(args: argparse.Namespace) -> int:
    from lib import publish, runner

    profile = runner.load_profile(args.profile)
    notebooks = runner.find_notebooks(args.notebooks)
    parameters = profile | runner.parse_overrides(args.parameters, notebooks)
    if args.publish and (args.profile != "reference" or {name for name, _ in args.parameters} - {"workers"}):
        raise ValueError(
            "--publish is for the reference profile as it is; of the parameters, only workers may be set"
        )
    if args.publish and not files.IN_CHECKOUT:
        raise ValueError("--publish needs a checkout of the repository; use --output DIR")
    if args.output:
        parameters["output"] = str(args.output.expanduser().absolute())
    corpus = next((value for name, value in args.parameters if name in CORPUS_PARAMETERS), "")
    parameters["output"] = str(directory := files.resolve_run_directory(parameters["output"], corpus))
    start = runner.get_recompute_start(directory) if args.recompute or parameters.get("recompute") else None
    if start:
        parameters["recompute"] = start  # so that a later notebook loads what an earlier one has measured
    if args.workers is not None:
        parameters["workers"] = args.workers
    for path in publish.list_fits(directory) if args.publish else ():
        path.unlink()  # an earlier run may have fitted it with other parameters
    for notebook in notebooks:
        with files.lock_directory(directory):
            try:
                executed = runner.run_notebook(notebook, parameters)
            except runner.NotebookFailed as error:
                print(error, file=sys.stderr)
                return 1
            if args.publish:
                publish.publish(executed, start)
        print(f"Wrote {executed}" + (", and published it." if args.publish else ""))
    if start:
        (directory / runner.RECOMPUTE_FILE).unlink(missing_ok=True)
    return 0


@cache
def _load_model(name: str) -> Any:
    from lib.recognizers import load_recognizer

    return load_recognizer(name)


def _verify(args: argparse.Namespace) -> int:
    from lib.store import list_experiments
    from lib.verification import check_files, is_available, verify_experiment

    errors = check_files(files.RESULTS, files.WEIGHTS)
    for directory in () if errors else sorted(files.RESULTS.iterdir()):
        if not is_available(directory.name):
            print(f"{directory.name}: not checked, since MISHEARD_DATA lacks it")
            continue
        for path in list_experiments(directory):
            errors += (found := verify_experiment(path, workers=args.workers))
            print(f"{directory.name}/{path.stem}: {len(found)} errors", flush=True)
    print(*errors or ["The stored results hold."], sep="\n", file=sys.stderr if errors else sys.stdout)
    return 1 if errors else 0


@contextmanager
def _open_reference_store(corpus: str, name: str, replace: bool = False) -> Iterator[Any]:
    """Yield a store that writes to the reference results. Its journal stays only if the block fails."""
    from lib.store import Store

    if not files.IN_CHECKOUT:
        raise ValueError("this command writes to results/, so it needs a checkout of the repository")
    store = Store(files.RESULTS / corpus, replaced_since=time.time() if replace else None)
    yield store
    store.compact(name)


def _attack_corpus(args: argparse.Namespace) -> int:
    from lib.attack_sets import attack_corpus
    from lib.runner import load_profile

    profile, is_commands = load_profile(args.profile), args.corpus == "speech-commands"
    counts = {split: profile[name] for split, name in ATTACKED_CORPORA[args.corpus].items()} or None
    with _open_reference_store(args.corpus, "attacks", args.replace) as store:
        asr, steps = (
            _load_model("spotter" if is_commands else "wav2vec2"),
            "generations" if is_commands else "steps",
        )
        attack_corpus(asr, args.corpus, counts, profile[steps], store, args.workers)
    print(store.describe_counts())
    return 0


def _attack_suite(args: argparse.Namespace) -> int:
    from lib.suite import BUNDLED_PARTS, PARTS, SUITE, load_part, run_part

    parts = dict(enumerate((*PARTS, *BUNDLED_PARTS), 1))
    if unknown := set(args.parts) - set(parts):
        raise ValueError(f"there is no part {min(unknown)}: they are 1 to {len(parts)}")
    for number in args.parts or parts:
        part = parts[number]
        if not args.list and len(load_part(part)) < part.attack_count:
            with _open_reference_store(part.corpus, SUITE) as store:
                run_part(_load_model(part.model), part, store, args.workers)
        print(
            f"{number}. {part.describe()}: {len(load_part(part))} of {part.attack_count} stored", flush=True
        )
    return 0


def _attack(args: argparse.Namespace) -> int:
    from importlib.util import find_spec

    from lib.attacks.api import attack
    from lib.audio import LOSSLESS, load_audio, save_audio

    output = args.output or Path(f"{args.file.stem}.attacked.wav")
    if output.suffix.lower() not in LOSSLESS or output.resolve() == args.file.resolve():
        raise ValueError(f"--output must be a .wav or .flac file other than the input, not {output}")
    audio = load_audio(args.file)
    names = "method", "snr_db", "peak_db", "steps", "span", "through", "seed"
    result = attack(
        _load_model(args.model), audio, args.target, **{name: getattr(args, name) for name in names}
    )
    print(f"transcript: {result.transcript}\nsteps: {result.steps}")
    for name in ("snr_db", "peak_db", "segmental_snr_db", "stoi", *(["pesq"] if find_spec("pesq") else [])):
        print(f"{name}: {getattr(result, name):.2f}")
    if not result.success:
        output.unlink(missing_ok=True)
        print(f"misheard: the attack failed, so there is no {output}", file=sys.stderr)
        return 1
    save_audio(output, result.audio)
    print(f"Wrote {output}")
    return 0


def _train_perturbation(args: argparse.Namespace) -> int:
    from lib.training.universal import train_universal_perturbation

    options = {name: getattr(args, name) for name in ("method", "snr_db", "steps")}
    train_universal_perturbation(_load_model(args.model), args.corpus, **options).save(args.directory)
    print(f"Wrote the perturbation to {args.directory}")
    return 0


def _attack_defenses(args: argparse.Namespace) -> int:
    from lib.attack_sets import SnrSweepConfig, run_snr_sweep, select_shortest
    from lib.defenses.registry import get_fitted_defense
    from lib.example_search import load_examples
    from lib.examples import REFERENCE_CORPUS
    from lib.runner import load_profile

    profile = load_profile("reference")
    config = SnrSweepConfig(
        *(profile[name] for name in ("adaptive_steps", "further_steps", "higher_snrs_db", "lower_snrs_db"))
    )
    with _open_reference_store(REFERENCE_CORPUS, "adaptive-attacks") as store:
        asr, targets = (
            _load_model("wav2vec2"),
            select_shortest(load_examples("test"), profile["adaptive_clips"]),
        )
        defenses = {name: get_fitted_defense(asr, name) for name in profile["attacked_defenses"]}
        run_snr_sweep(asr, targets, defenses, config, store, args.workers)
    print(store.describe_counts())
    return 0


def _train_spotter(args: argparse.Namespace) -> int:
    from lib.examples import load_clean_examples
    from lib.training.spotter import EPOCHS, train_spotter

    epochs = EPOCHS if args.epochs is None else args.epochs
    train_spotter(load_clean_examples("speech-commands"), args.directory.expanduser(), epochs)
    print(f"Wrote the spotter to {args.directory}")
    return 0


def _train_generator(args: argparse.Namespace) -> int:
    from lib.examples import load_training_examples
    from lib.text import DIGITS
    from lib.training.generator import LAYER, train_generator
    from lib.training.recipes import RECIPES

    words, directory = args.words or DIGITS, args.directory.expanduser()
    layer = LAYER if args.layer is None else args.layer
    victim, clips = _load_model(args.victim), load_training_examples(args.corpus, words)
    train_generator(
        victim, clips, directory, RECIPES[args.profile], words, args.features, layer, args.workers
    )
    print(f"Wrote the generator to {args.directory}")
    return 0


def _redact(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from lib.privacy import batch, redaction
    from lib.progress import show_progress

    redaction.check_mask_options(args.mask, args.padding)
    config = batch.BatchConfig(redaction.parse_entries(args.words), args.mask, args.padding)
    inputs, skipped = batch.plan_outputs(args.paths, args.output, args.report)
    results, outcomes = {}, batch.redact_files(partial(_load_model, "wav2vec2"), inputs, config)
    try:
        for path, outcome in show_progress(outcomes, "files", len(inputs)):
            if isinstance(outcome, Exception):
                message = f"misheard: no output for {path}: {outcome}"
            else:
                results[path] = outcome
                message = "; ".join(
                    filter(None, [f"{path}: {len(outcome.spans)} spans", outcome.describe_unmatched()])
                )
            tqdm.write(message, sys.stderr)
    finally:
        if args.report:
            batch.write_report(args.report, results)
    error_count = len(inputs) - len(results)
    print(f"Wrote {len(results)} of {len(inputs)} files to {args.output}; {error_count} failed.")
    if skipped:
        print(f"Skipped {len(skipped)} files that are hidden or have no audio, such as {skipped[0]}.")
    return 1 if error_count else 0


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("misheard", description="Reproduce three papers on adversarial audio.")
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="run the notebooks in order")
    run.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number or name (default: all)")
    run.add_argument("--profile", default="reference", help="reference (default), smoke or paper")
    run.add_argument("--recompute", action="store_true", help="measure the stored rows anew")
    run.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter",
    )
    run.add_argument("--output", type=Path, metavar="DIR", help="where to write (default: runs/PROFILE)")
    run.add_argument(
        "--publish",
        action="store_true",
        help="refresh figures/, the notebooks and, with --recompute, results/",
    )
    run.set_defaults(handler=_run)

    redact = commands.add_parser(
        "redact", help="hide spoken numbers, or listed words, in audio and video files"
    )
    redact.add_argument("paths", nargs="+", type=_parse_path, metavar="PATH", help="a file or a directory")
    redact.add_argument("--output", type=_parse_path, required=True, metavar="DIR", help="where to write")
    redact.add_argument(
        "--words", nargs="+", action="extend", metavar="WORD", help="what to hide (default: every number)"
    )
    redact.add_argument("--mask", choices=("tone", "silence"), default="tone", help="(default: tone)")
    redact.add_argument(
        "--padding", type=float, default=0.0, metavar="SECONDS", help="added at both ends of a span"
    )
    redact.add_argument("--report", type=_parse_path, metavar="FILE", help="write the spans as CSV")
    redact.set_defaults(handler=_redact)

    attack = commands.add_parser("attack", help="make an adversarial example of a recording")
    attack.add_argument("file", type=_parse_path, metavar="FILE")
    attack.add_argument(
        "target", nargs="?", metavar="TARGET", help="the text to obtain (default: untargeted)"
    )
    attack.add_argument(
        "--output", type=_parse_path, metavar="FILE", help="(default: NAME.attacked.wav here)"
    )
    attack.add_argument(
        "--method",
        default="carlini-wagner",
        help="carlini-wagner (default), pgd, imperceptible, over-the-air, universal, muting or a directory",
    )
    attack.add_argument("--peak-db", type=float, help="the highest peak, relative to the speech's")
    attack.add_argument(
        "--span", type=float, nargs=2, metavar=("START", "END"), help="the seconds to perturb"
    )
    attack.add_argument("--through", metavar="DEFENSE", help="consensus, inor, inor-published or noise")
    attack.add_argument("--seed", type=int, default=0)
    attack.set_defaults(handler=_attack)

    universal = commands.add_parser("train-perturbation", help="train a universal or muting perturbation")
    universal.add_argument("directory", type=_parse_path, help="where to write it")
    universal.add_argument("--method", default="universal", choices=("universal", "muting"))
    universal.add_argument("--corpus", default="train-clean-5", help="a name, a manifest or a directory")
    universal.set_defaults(handler=_train_perturbation)
    for command in (attack, universal):
        command.add_argument("--model", default="wav2vec2", help="the recognizer to fool (default: wav2vec2)")
        command.add_argument("--snr-db", type=float, help="the lowest SNR")
        command.add_argument("--steps", type=int, help="the budget (default: the method's own)")

    suite = commands.add_parser("attack-suite", help="add the attacks of every family that results/ lacks")
    suite.add_argument("parts", nargs="*", type=int, metavar="PART", help="a part's number (default: all)")
    suite.add_argument("--list", action="store_true", help="only count each part's stored attacks")
    suite.set_defaults(handler=_attack_suite)

    verify = commands.add_parser("verify", help="check the stored results against the real audio")
    verify.set_defaults(handler=_verify)

    corpus = commands.add_parser("attack-corpus", help="add the attacks that results/ lacks")
    corpus.add_argument("corpus", nargs="?", default="test-clean", choices=ATTACKED_CORPORA)
    corpus.add_argument(
        "--profile", default="reference", choices=("reference", "paper"), help="sets the clip count"
    )
    corpus.add_argument("--replace", action="store_true", help="make the stored attacks again too")
    corpus.set_defaults(handler=_attack_corpus)

    adaptive = commands.add_parser("attack-defenses", help="add the adaptive attacks that results/ lacks")
    adaptive.set_defaults(handler=_attack_defenses)

    train = commands.add_parser("train-spotter", help="train the keyword spotter")
    train.add_argument("directory", type=Path, help="where to write it; lib/weights holds the bundled one")
    train.add_argument("--epochs", type=int, help="passes over the training clips")
    train.set_defaults(handler=_train_spotter)

    hide = commands.add_parser("train-generator", help="train Liu et al.'s generator")
    hide.add_argument("directory", type=Path, help="where to write it")
    hide.add_argument("--victim", default="wav2vec2", help="the recognizer to fool (default: wav2vec2)")
    hide.add_argument("--words", nargs="+", metavar="WORD", help="what to hide (default: one to nine)")
    hide.add_argument("--features", default="wav2vec2", help="a wav2vec2-family encoder, or stft")
    hide.add_argument("--layer", type=int, help="of that encoder")
    hide.add_argument("--corpus", default="train-clean-5", help="a name, a manifest or a directory")
    hide.add_argument("--profile", default="reference", choices=("reference", "paper", "smoke"))
    hide.set_defaults(handler=_train_generator)
    for command in (run, verify, corpus, suite, adaptive, hide):
        where = command.add_mutually_exclusive_group()
        where.add_argument("--workers", type=int, help="processes (default: one per core)")
        where.add_argument(
            "--scheduler", dest="workers", metavar="ADDRESS", help="run jobs on a Dask cluster"
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _build_parser().parse_args(argv)
    try:
        return args.handler(args)
    except (ValueError, OSError) as error:
        print(f"misheard: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("misheard: interrupted; finished jobs are kept", file=sys.stderr)
        return 130
