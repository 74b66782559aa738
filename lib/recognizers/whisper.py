"""Whisper, transcribing English greedily."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import batched
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers.models.whisper.configuration_whisper import NON_SPEECH_TOKENS, NON_SPEECH_TOKENS_MULTI

from lib.audio import SAMPLE_RATE, Audio
from lib.recognizers import kernels
from lib.recognizers.base import AttackLoss, Pretrained, Query, Recognizer
from lib.recognizers.batching import set_float32_precision
from lib.recognizers.features import extract_features
from lib.recognizers.hub import suppress_logging

TIMESTAMPS_SUFFIX = " with timestamps"
MULTILINGUAL_VOCABULARY_SIZE = 51_865  # the English-only models have one token fewer
MAX_INITIAL_TIMESTAMP_INDEX = 50  # one second, as in OpenAI's decoder
MAX_PROMPT_TOKENS = 200
GPU_BATCH_SIZE = 16  # of an attack's queries, each of which is padded to 30 s
UNTARGETED_TEMPERATURE = 2.0  # so that confident tokens have a gradient too


def make_generation_config(model: Any, tokenizer: Any) -> Any:
    """Return the settings for greedy English decoding. Only the suppressed tokens are the checkpoint's."""
    stored, get_id = model.generation_config, tokenizer.convert_tokens_to_ids
    is_multilingual = model.config.vocab_size >= MULTILINGUAL_VOCABULARY_SIZE
    non_speech_tokens = NON_SPEECH_TOKENS_MULTI if is_multilingual else NON_SPEECH_TOKENS
    return transformers.GenerationConfig(
        max_length=model.config.max_target_positions,
        decoder_start_token_id=get_id("<|startoftranscript|>"),
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.eos_token_id,
        suppress_tokens=non_speech_tokens if stored.suppress_tokens is None else stored.suppress_tokens,
        begin_suppress_tokens=[*tokenizer.encode(" ", add_special_tokens=False), tokenizer.eos_token_id],
        is_multilingual=is_multilingual,
        lang_to_id={"<|en|>": get_id("<|en|>")} if is_multilingual else None,
        task_to_id={"transcribe": get_id("<|transcribe|>")} if is_multilingual else None,
        no_timestamps_token_id=get_id("<|notimestamps|>"),
        prev_sot_token_id=get_id("<|startofprev|>"),
        max_initial_timestamp_index=MAX_INITIAL_TIMESTAMP_INDEX,
    )


class Whisper(Pretrained):
    @property
    def _is_multilingual(self) -> bool:
        return self.model.generation_config.is_multilingual

    def _transcribe(self, audio: Audio, **options: Any) -> str:
        if not len(audio):
            return ""
        extractor = self.extractor
        is_long = len(audio) > extractor.n_samples  # past its 30 s window, Whisper advances by timestamps
        inputs = extractor(
            audio,
            sampling_rate=SAMPLE_RATE,
            truncation=not is_long,
            return_attention_mask=True,
            return_tensors="pt",
        )
        task = {"language": "en", "task": "transcribe"} if self._is_multilingual else {}
        options["return_timestamps"] = is_long or isinstance(self, TimestampedWhisper)
        with set_float32_precision(self.device, "ieee"):
            tokens = self.model.generate(**inputs.to(self.device), **task, **options)
        return self.tokenizer.decode(tokens[0], skip_special_tokens=True)

    def transcribe_with_prompt(self, audio: Audio, prompt: str, max_tokens: int) -> str:
        """Return at most `max_tokens` of a transcript that is biased towards the words of `prompt`."""
        prompt_ids = self.tokenizer.get_prompt_ids(prompt, return_tensors="pt")[:MAX_PROMPT_TOKENS]
        options = {"prompt_ids": prompt_ids.to(self.device)} if prompt else {}
        with torch.no_grad(), suppress_logging():
            return self._transcribe(audio, max_new_tokens=max_tokens, **options).strip()

    def _encode_text(self, text: str) -> list[int]:
        return self.tokenizer.encode(f" {text}", add_special_tokens=False) if text else []

    def _make_tokens(self, text: str, prefix: str | None = None) -> tuple[list[int], list[int]]:
        """Return the tokens that the decoder is given, and those that it is to give.

        With a `prefix`, `text` follows it, and more may follow `text`.
        """
        task = ["<|en|>", "<|transcribe|>"] if self._is_multilingual else []
        prompt = self.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", *task, "<|notimestamps|>"])
        prompt += self._encode_text(prefix or "")
        answer = self._encode_text(text) + ([self.tokenizer.eos_token_id] if prefix is None else [])
        if len(answer) > (max_tokens := self.model.config.max_target_positions - len(prompt)):
            raise ValueError(
                f"the target does not fit: it has {len(answer)} tokens, and Whisper writes {max_tokens}"
            )
        return prompt, answer

    def _compute_teacher_forced_logits(
        self, waveforms: Sequence[Tensor], tokens: Sequence[tuple[list[int], list[int]]]
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each answer's logits and tokens. Padding follows them, so causal attention hides it."""
        if max(map(len, waveforms)) > self.extractor.n_samples:
            raise ValueError(f"Whisper's loss covers at most {self.extractor.chunk_length} s of audio")
        log_mels = torch.cat([extract_features(self.extractor, each.to(self.device)) for each in waveforms])
        padded = pad_sequence([torch.tensor(prompt + answer) for prompt, answer in tokens], True).to(
            self.device
        )
        batch = self.model(log_mels, decoder_input_ids=padded[:, :-1], use_cache=False).logits
        return [
            (logits[len(prompt) - 1 :][: len(answer)], row[len(prompt) :][: len(answer)])
            for logits, row, (prompt, answer) in zip(batch, padded, tokens, strict=True)
        ]

    def loss(self, wave: Tensor, text: str) -> Tensor:
        """The cross-entropy of `text` as written: case and punctuation are part of Whisper's output."""
        (pair,) = self._compute_teacher_forced_logits([wave], [self._make_tokens(text.strip())])
        return cross_entropy(*pair, reduction="sum")

    def group_queries(self, queries: Sequence[Query]) -> Iterable[Sequence[int]]:
        return batched(range(len(queries)), 1 if self.device.type == "cpu" else GPU_BATCH_SIZE)

    def _encode_query(self, query: Query) -> tuple[list[int], list[int]]:
        """A whole text becomes a sentence. An empty one is a full stop, since decoding cannot end at once."""
        text = query.text if query.prefix else query.text[:1].upper() + query.text[1:]
        return self._make_tokens(text, query.prefix) if query.span else self._make_tokens(f"{text}.")

    def compute_attack_losses(self, queries: Sequence[Query]) -> list[AttackLoss]:
        tokens = list(map(self._encode_query, queries))
        pairs = self._compute_teacher_forced_logits([query.waveform for query in queries], tokens)
        losses = torch.stack(
            [
                cross_entropy(logits, expected, reduction="sum")
                if query.is_targeted
                else -cross_entropy(logits[:-2] / UNTARGETED_TEMPERATURE, expected[:-2], reduction="sum")
                for query, (logits, expected) in zip(queries, pairs, strict=True)
            ]
        )
        paths = pad_sequence([logits.argmax(-1) for logits, _ in pairs], True).tolist()
        outputs = []
        for loss, value, path, (_, answer) in zip(losses, losses.tolist(), paths, tokens, strict=True):
            transcript = self.tokenizer.decode(
                path[: len(answer)], skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            outputs.append(AttackLoss(loss, value, transcript, path[: len(answer)] == answer))
        return outputs


class TimestampedWhisper(Whisper):
    """Whisper with timestamps, without which it may stop after the first sentence. It runs on a fast copy."""

    def __reduce__(self) -> tuple[Any, ...]:
        plain = Whisper(self.model, None, None, self.identity.removesuffix(TIMESTAMPS_SUFFIX), self.source)
        return enable_timestamps, (plain,)


@lru_cache(maxsize=4)
def _make_timestamped(asr: Whisper) -> TimestampedWhisper:
    model = kernels.make_accelerated_copy(asr.model, torch.float32)
    identity = asr.identity + TIMESTAMPS_SUFFIX
    return TimestampedWhisper(model, asr.extractor, asr.tokenizer, identity, asr.source)


def enable_timestamps[Model: Recognizer](asr: Model) -> Model | TimestampedWhisper:
    """Return a Whisper that decodes with timestamps. Any other recognizer is returned as it is."""
    return _make_timestamped(asr) if type(asr) is Whisper else asr
