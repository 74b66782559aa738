import json
import string
import subprocess

import pytest
import torch
import transformers
from hypothesis import settings

import lib
from lib.files import get_data_directory

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TINY = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}
VOCABULARY = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_lowercase]


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MISHEARD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def asr():
    return lib.load_recognizer()


@pytest.fixture(scope="session")
def spotter():
    return lib.load_recognizer("spotter")


@pytest.fixture(scope="session")
def bundled():
    return lib.load_examples("bundled")


@pytest.fixture(scope="session")
def speech(bundled):
    """The synthetic "the front door is locked"."""
    return bundled[0].audio


@pytest.fixture(scope="session")
def save_tiny_model(tmp_path_factory):
    """Saves a CTC model with random weights and a lower-case vocabulary, and gives its directory."""

    def save(kind="wav2vec2", extractor=None, seed=0, **config):
        directory = tmp_path_factory.mktemp(kind)
        (directory / "vocab.json").write_text(
            json.dumps({token: index for index, token in enumerate(VOCABULARY)})
        )
        transformers.Wav2Vec2CTCTokenizer(directory / "vocab.json").save_pretrained(directory)
        (extractor or transformers.Wav2Vec2FeatureExtractor()).save_pretrained(directory)
        if kind == "parakeet_ctc":
            config = {"encoder_config": TINY}
        else:
            config = TINY | ({} if extractor else {"conv_dim": [16] * 7}) | config
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(kind, vocab_size=len(VOCABULARY), pad_token_id=0, **config)
        transformers.AutoModelForCTC.from_config(config).save_pretrained(directory)
        return directory

    return save


@pytest.fixture(scope="session")
def tiny(save_tiny_model):
    return lib.load_recognizer(save_tiny_model(), device="cpu")


@pytest.fixture(scope="session")
def real():
    """Gives a path in the data directory, or skips the test that needs it."""

    def find(name="LibriSpeech/test-clean"):
        if not (get_data_directory() / name).exists():
            pytest.skip(f"needs real speech: set MISHEARD_DATA to a directory that holds {name}")
        return get_data_directory() / name

    return find


@pytest.fixture(scope="session")
def card():
    """The synthetic "my card number is ... and it expires next spring"."""
    return lib.load_corpus("bundled-numbers")[0]


@pytest.fixture(scope="session")
def run_ffmpeg():
    """Runs the ffmpeg command, and returns its last argument, the output path."""

    def run(*arguments):
        subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)
        return arguments[-1]

    return run
