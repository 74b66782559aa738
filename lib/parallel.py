"""The one way that independent jobs are run."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import joblib
import torch

from lib.progress import IN_JOB, show_progress

type Workers = int | str | None  # so many processes, a Dask scheduler's address, or a process for each core


def _run_single_threaded[Result](
    index: int, function: Callable[..., Result], job: tuple
) -> tuple[int, Result]:
    threads, inside = torch.get_num_threads(), IN_JOB.set(True)
    torch.set_num_threads(1)  # sums then round alike for any number of workers
    try:
        return index, function(*job)
    finally:
        torch.set_num_threads(threads)
        IN_JOB.reset(inside)


def _run_in_processes[Result](process_count: int, calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    pool = joblib.Parallel(process_count, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    with warnings.catch_warnings():
        # joblib takes a worker's growth on a longer clip for a leak, and replaces it. No job is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given to the executor")
        yield from pool(joblib.delayed(call)() for call in calls)


def _import_cluster() -> Any:
    try:
        from lib import cluster
    except ModuleNotFoundError as error:
        raise ValueError("a scheduler's address needs Dask: install the package `distributed`") from error
    return cluster


def count_workers(workers: Workers) -> int:
    if isinstance(workers, str):
        return max(_import_cluster().count_threads(workers), 1)
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    return workers or joblib.cpu_count(only_physical_cores=True)


def run_jobs[Result](
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], label: str, workers: Workers = None
) -> Iterator[tuple[int, Result]]:
    """Yield `(index, function(*jobs[index]))` as each job ends, with a progress bar.

    Each job has one thread: on a cluster, or in processes here. One worker is this process.
    """
    if not jobs:
        return
    calls = (partial(_run_single_threaded, index, function, job) for index, job in enumerate(jobs))
    if isinstance(workers, str):
        results = _import_cluster().run_calls(workers, calls)
    elif (process_count := min(count_workers(workers), len(jobs))) > 1:
        results = _run_in_processes(process_count, calls)
    else:
        results = (call() for call in calls)
    yield from show_progress(results, label, len(jobs))
