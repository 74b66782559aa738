"""Run calls on the workers of a Dask scheduler."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import cloudpickle
from distributed import Client, as_completed

from lib.seeds import hash_package_source

MAX_PENDING_CALLS = 1000  # calls that the scheduler holds at once, each with its audio
SOURCE = hash_package_source()
_UNPACKING = threading.Lock()  # so that a worker's threads load a model once


def _connect(address: str) -> Client:
    return Client(address, timeout=10, set_as_default=False)


def count_threads(address: str) -> int:
    """How many calls the cluster runs at once, for now."""
    with _connect(address) as client:
        return sum(client.nthreads().values())


def _run(source: str, packed: bytes) -> object:
    """Calls travel as bytes, or the scheduler would unpack them too, and load their models."""
    if source != SOURCE:
        raise ValueError(
            "a worker has other code than this process: install one misheard for both, and restart"
        )
    with _UNPACKING:
        call = cloudpickle.loads(packed)
    return call()


def run_calls[Result](address: str, calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """Each call's result as it ends. Dask gives the calls of a worker that dies to another."""
    with _connect(address) as client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("Waiting for a worker to join %s", address)
        futures = (client.submit(_run, SOURCE, cloudpickle.dumps(call), pure=False) for call in calls)
        for future in (pending := as_completed(islice(futures, MAX_PENDING_CALLS), loop=client.loop)):
            yield future.result()
            future.release()
            pending.update(islice(futures, 1))
