"""Make the bundled speech in Piper's public-domain voices: sentences, command words and digit strings.

Needs the `speech` extra. Piper samples its prosody, so new clips differ from the committed ones and need
new attacks:

    python -m lib.bundled.synthesize bundled && misheard attack-corpus bundled --replace
    python -m lib.bundled.synthesize bundled-commands
    python -m lib.bundled.synthesize bundled-numbers
"""

import sys
import tempfile
import wave
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from lib.audio import SAMPLE_RATE, load_audio, save_audio
from lib.corpora import SYNTHETIC, load_corpus
from lib.corpora.public import COMMAND_WORDS
from lib.files import RESULTS
from lib.privacy.words import DIGITS
from lib.seeds import make_rng
from lib.splits import list_clips, list_commands
from lib.storage import write_table

REVISION = "787e2bde51f316fdd6727dbe37b765f37c766413"
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
SENTENCES = {
    "ljspeech": ["The bridge is safe to cross.", "We will sign the contract."],
    "john": ["The payment was approved.", "She has taken her medicine."],
    "cori": ["The front door is locked.", "You should call me tonight."],
}
CARRIERS = [
    "My card number is {} and it expires next spring.",
    "Please call the clinic on {} before the end of the week.",
    "I lost my wallet yesterday. {}. That was the account, I believe.",
    "The parcel has left the depot, and its tracking code is {}.",
    "{} is the reference that the bank gave me.",
    "Could you check policy {} for my mother?",
    "Send the money to {} as soon as you can.",
    "He read it out slowly, {}, then hung up the phone.",
]
NUMBER_VOICES = ("ljspeech", "cori")  # the third voice served to design the redaction, so it is not scored
PEAK = 0.5  # of full scale, which leaves room for a perturbation
MARGIN = SAMPLE_RATE // 5  # samples of silence at each end


def synthesize_sentence(voice: PiperVoice, sentence: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        with wave.open(str(path := Path(directory, "speech.wav")), "wb") as file:
            voice.synthesize_wav(sentence, file)
        audio = load_audio(path)
    return np.pad(audio * PEAK / np.abs(audio).max(), MARGIN)


def make_digit_string(*seed: object) -> str:
    """8 to 16 digits, in groups of four or without a pause, with 0 as either "zero" or "oh"."""
    rng = make_rng("digits", *seed)
    digits = rng.choice([*DIGITS, rng.choice(["zero", "oh"])], rng.integers(8, 17)).tolist()
    return str(rng.choice([", ", " "])).join(" ".join(group) for group in batched(digits, 4))


def list_sentences(corpus: str, speaker: str) -> dict[object, str]:
    """What a voice says, by the end of its file's name."""
    if corpus == "bundled-commands":
        return {word: f"{word.capitalize()}." for word in COMMAND_WORDS}
    if corpus == "bundled":
        return dict(enumerate(SENTENCES[speaker], 1))
    return {
        f"digits-{index}": carrier.format(make_digit_string(speaker, index))
        for index, carrier in enumerate(CARRIERS, 1)
    }


def load_voice(speaker: str) -> PiperVoice:
    names = (VOICES[speaker] + end for end in ("", ".json"))
    return PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name, revision=REVISION) for name in names)
    )


def main(corpus: str) -> None:
    rows, directory = [], SYNTHETIC[corpus]
    for speaker in NUMBER_VOICES if corpus == "bundled-numbers" else VOICES:
        voice = load_voice(speaker)
        for end, text in list_sentences(corpus, speaker).items():
            save_audio(
                directory / (name := f"synthetic-{speaker}-{end}.flac"), synthesize_sentence(voice, text)
            )
            rows.append({"path": name, "text": text, "speaker": speaker})
    write_table(directory / "manifest.csv", pd.DataFrame(rows))
    clips = load_corpus(corpus)
    if corpus == "bundled":
        write_table(RESULTS / corpus / "clips.csv", list_clips(clips))
    elif corpus == "bundled-commands":
        write_table(RESULTS / corpus / "clips.csv", list_commands(clips, {"test": 2 / 3, "dev": 1 / 3}))


if __name__ == "__main__":
    main(sys.argv[1])
