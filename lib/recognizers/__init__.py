"""Speech recognizers from the Hugging Face hub or a directory."""

from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from lib.audio import SAMPLE_RATE
from lib.files import PROFILES, WEIGHTS
from lib.recognizers import kernels, spotter
from lib.recognizers.base import Pretrained, Recognizer, resolve_workers, transcribe_with_cache
from lib.recognizers.ctc import CTC
from lib.recognizers.hub import prepare_loading
from lib.recognizers.whisper import Whisper, make_generation_config
from lib.seeds import hash_files

__all__ = ["Pretrained", "Recognizer", "load_recognizer", "resolve_workers", "transcribe_with_cache"]

PINNED = {
    "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
}
SHORT_NAMES = {
    "wav2vec2": "facebook/wav2vec2-base-960h",
    "whisper-tiny": "openai/whisper-tiny",
    "whisper-base": "openai/whisper-base",
    "whisper-small": "openai/whisper-small",
    "spotter": str(WEIGHTS),
    "smoke": str(PROFILES / "smoke_model"),
}


@torch.inference_mode(False)  # weights made in inference mode could never pass a gradient
def load_recognizer(
    name: str | Path = "wav2vec2", *, revision: str | None = None, device: str | None = None
) -> Pretrained:
    """Load a CTC model, a Whisper or a keyword spotter.

    Args:
        name: "wav2vec2", "whisper-tiny", "whisper-base", "whisper-small", "spotter", a hub id or a directory.
        revision: Of a hub model. The named ones are pinned.
        device: By default the GPU if there is one.

    Returns:
        A frozen model with `transcribe`, `transcribe_batch`, `loss` and `identity`.

    Example:
        >>> asr = lib.load_recognizer("whisper-tiny", device="cpu")
    """
    kernels.limit_kernel_caches()
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    name = SHORT_NAMES.get(str(name), str(name))
    is_directory = (directory := Path(name).expanduser().absolute()).is_dir()
    if (directory / spotter.FILE).is_file():
        return spotter.load_spotter(directory, device)
    name, revision = (str(directory), None) if is_directory else (name, revision or PINNED.get(name))
    if not is_directory and "/" not in name:
        raise ValueError(
            f"unknown recognizer {name!r}: give {', '.join(SHORT_NAMES)}, a hub id or a directory"
        )
    with prepare_loading(name, revision) as options:
        if not is_directory:  # the cache names each snapshot by its commit
            options["revision"] = revision = Path(hf_hub_download(name, "config.json", **options)).parent.name
        config = transformers.AutoConfig.from_pretrained(name, **options)
        is_whisper = config.model_type == "whisper"
        kind = transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC
        model, report = kind.from_pretrained(name, **options, dtype=torch.float32, output_loading_info=True)
        if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
            raise ValueError(f"{name} is not trained to transcribe: it lacks {', '.join(missing[:3])}")
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if extractor.sampling_rate != SAMPLE_RATE:
        raise ValueError(
            f"{name} expects audio at {extractor.sampling_rate} Hz, and audio here is at {SAMPLE_RATE}"
        )
    if is_whisper:
        model.generation_config = make_generation_config(model, tokenizer)
    elif getattr(tokenizer, "do_lower_case", False) and "E" not in tokenizer.get_vocab():
        tokenizer.do_lower_case = False  # the flag makes `encode` upper-case its text
    model.eval().requires_grad_(False).to(device)
    files = [path for path in directory.iterdir() if path.is_file()] if is_directory else []
    identity = f"folder@{hash_files(*files)}" if is_directory else f"{name}@{revision}"
    return (Whisper if is_whisper else CTC)(model, extractor, tokenizer, identity, (name, revision))
