"""Load from the Hugging Face hub quietly, and without a wait where there is no network."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import constants, get_session

_LOADING = threading.RLock()  # transformers loads one model at a time


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Hide transformers' loading report, weights bar and notices, none of which a user can act on."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _is_reachable(name: str) -> bool:
    """One try. Left to itself, the hub's client retries every optional file, for minutes in all."""
    try:
        url = f"{constants.ENDPOINT}/{name}/resolve/main/config.json"
        get_session().head(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception:  # the hub's releases differ in their HTTP library
        return False
    return True


@contextmanager
def prepare_loading(name: str, revision: str | None) -> Iterator[dict[str, Any]]:
    """Yield the options for `from_pretrained`. If the hub fails it, say how to bring the model by hand."""
    is_directory = Path(name).is_dir()
    try:
        with _LOADING, suppress_logging():
            yield {"revision": revision, "local_files_only": is_directory or not _is_reachable(name)}
    except OSError as error:
        if is_directory:
            raise
        kinds = " ".join(f"--include '*.{kind}'" for kind in ("json", "txt", "safetensors"))
        raise OSError(
            f"{name} is not on this machine, and the hub did not give it: {str(error).splitlines()[0]}\n"
            f"On a machine with a network, run\n  hf download {name} --revision {revision or 'main'} {kinds} "
            f"--cache-dir models\nand copy what is in `models` to {constants.HF_HUB_CACHE}"
        ) from error
