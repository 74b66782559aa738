"""Recognizers trained with connectionist temporal classification, decoded greedily."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence

from lib.audio import SAMPLE_RATE, Audio, validate_audio
from lib.recognizers import batching, int8, kernels, windows
from lib.recognizers.base import AttackLoss, Pretrained, Query
from lib.recognizers.features import extract_features
from lib.recognizers.surrogate import make_surrogate
from lib.text import normalize

MIN_SAMPLES = 800  # samples; a clip under 50 ms holds no word, and is too short for some convolutions
MARGIN = 0.05  # logits; a letter that wins by less might lose on another processor
NEAR_TIE = 0.02  # logits; several times what the float32 copy and the stock model differ by
BATCH_SAMPLES = 160 * SAMPLE_RATE  # in one padded batch on a GPU
TEMPERATURE = 1.2  # softens the attack's loss, so that near misses still pull
UNTARGETED_TEMPERATURE = 4.0  # so that confident frames have a gradient too


class TimedText(NamedTuple):
    text: str
    start: int  # the sample at which its first letter's frames begin
    end: int  # and at which its last letter's end


def _matches_target(transcript: str, target: str) -> bool:
    return transcript.lower().split() == target.split()


def _make_float32_copy(model: Any) -> Any:
    return kernels.make_accelerated_copy(model, torch.float32)


@lru_cache(maxsize=1024)
def _encode_text(tokenizer: Any, text: str) -> list[int]:
    """The tokens of normalized text, in whichever letter case the vocabulary has."""

    def list_encodings(segment: str) -> list[list[int]]:
        options = [tokenizer.encode(case, add_special_tokens=False) for case in (segment, segment.upper())]
        return [
            tokens
            for tokens in options
            if tokenizer.decode(tokens, group_tokens=False).lower().split() == segment.split()
        ]

    if found := list_encodings(text):
        return found[0]
    unknown = " ".join(c for c in sorted(set(text) - {" "}) if not list_encodings(c))
    raise ValueError(
        f"the model cannot spell {text!r}: it has no {unknown}. Write numbers and signs as words"
    )


class CTC(Pretrained):
    @cached_property
    def _copies(self) -> dict[tuple[Any, int], Any]:
        return {}

    @property
    def _blank_id(self) -> int:
        """The token that the decoder drops. A converted checkpoint's config may name another."""
        return self.tokenizer.pad_token_id

    def _get_copy(self, make: Callable[[Any], Any]) -> Any:
        """One for each thread count: a copy made with other threads rounds otherwise, and attacks diverge."""
        if (key := (make, torch.get_num_threads())) not in self._copies:
            with torch.inference_mode(False):  # an attack may use this copy later
                self._copies[key] = make(self.model)
        return self._copies[key]

    def _compute_stock_logits(self, audio: Audio) -> Tensor:
        """Frames x tokens, exactly as stock transformers computes them."""
        if len(audio) < MIN_SAMPLES:
            return torch.zeros(0, self.model.config.vocab_size)
        inputs = self.extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        with torch.no_grad(), batching.set_float32_precision(self.device, "ieee"):
            return self.model(**inputs.to(self.device)).logits[0]

    def _decode(self, path: Tensor) -> str:
        return self.tokenizer.decode(path.unique_consecutive().tolist()) if len(path) else ""

    def _list_near_tie_transcripts(self, logits: Tensor, margin: float) -> list[str]:
        """The transcript, then what it would be had any one near tie gone the other way."""
        scores, tokens = logits.cpu().topk(2)
        ties = (scores[:, 0] - scores[:, 1] < margin).nonzero()
        paths = [tokens[:, 0], *(tokens[:, 0].index_put((frame,), tokens[frame, 1]) for frame in ties)]
        return [self._decode(path) for path in paths]

    @property
    def _has_fast_copy(self) -> bool:
        return self.model.config.model_type in kernels.FAMILY and kernels.is_available(self.device)

    @property
    def _uses_padded_batches(self) -> bool:
        """On a CPU, one clip at a time is faster."""
        return self.device.type != "cpu" and batching.supports_batches(self.model)

    def _compute_float32_logits(self, audio: Audio) -> Tensor:
        if self._has_fast_copy and len(audio) >= MIN_SAMPLES:
            return self._forward(self._get_copy(_make_float32_copy), torch.tensor(audio))
        return self._compute_stock_logits(audio)

    @torch.no_grad()
    def logits(self, audio: Audio) -> Tensor:
        """Frames x tokens: from the fast copy, unless its rounding could decide a letter of a short clip."""
        if len(audio := validate_audio(audio)) > windows.MAX_UNWINDOWED_SAMPLES:
            return windows.compute_windowed_logits(self._compute_float32_logits, audio, self._blank_id)
        logits = self._compute_float32_logits(audio)
        if self._has_fast_copy and len(set(self._list_near_tie_transcripts(logits, NEAR_TIE))) > 1:
            return self._compute_stock_logits(audio)
        return logits

    @torch.no_grad()
    def compute_fast_logits(self, audio: Audio) -> Tensor:
        """`logits` at the processor's quickest precision, for audio that is disturbed by far more anyway."""
        if self.model.config.model_type in kernels.FAMILY and len(audio) >= MIN_SAMPLES:
            return self._forward(self._get_copy(make_surrogate), torch.tensor(audio))
        return self._compute_stock_logits(audio)

    def decode_greedy(self, logits: Tensor) -> str:
        return self._decode(logits.argmax(-1)).strip()

    def compute_nll(self, logits: Tensor, text: str) -> float:
        """The negative log-likelihood of `text` in nats; infinite if these frames cannot spell it."""
        try:
            labels = self._make_labels(text.lower(), len(logits))
        except ValueError:
            return math.inf
        return self._compute_ctc_losses([logits], [labels]).item() if len(logits) else 0.0

    def _transcribe(self, audio: Audio) -> str:
        return self.decode_greedy(self.logits(audio))

    @torch.no_grad()
    def _transcribe_padded(self, audios: Sequence[Audio]) -> list[str]:
        """Transcribe clips as one batch. A clip in which rounding could decide a letter is done alone."""
        with batching.set_float32_precision(self.device, "ieee"):
            batch = batching.compute_batch_logits(self.model, self.extractor, list(map(torch.tensor, audios)))
        readings = (self._list_near_tie_transcripts(logits, NEAR_TIE) for logits in batch)
        return [
            texts[0].strip() if len(set(texts)) == 1 else self.transcribe(audio)
            for audio, texts in zip(audios, readings, strict=True)
        ]

    def transcribe_batch(self, audios: Iterable[ArrayLike]) -> list[str]:
        """Return what `transcribe` gives for each clip, in padded batches on a GPU."""
        if not self._uses_padded_batches:
            return super().transcribe_batch(audios)
        clips = list(map(validate_audio, audios))
        transcripts: dict[int, str] = {}
        eligible = [
            index
            for index, clip in enumerate(clips)
            if MIN_SAMPLES <= len(clip) <= windows.MAX_UNWINDOWED_SAMPLES
        ]
        for batch in batching.group_by_length([len(clips[index]) for index in eligible], BATCH_SAMPLES):
            indices = [eligible[position] for position in batch]
            transcripts |= dict(
                zip(indices, self._transcribe_padded([clips[i] for i in indices]), strict=True)
            )
        return [transcripts[i] if i in transcripts else self.transcribe(clip) for i, clip in enumerate(clips)]

    def _decode_offsets(self, audio: Audio, unit: str) -> list[TimedText]:
        """Return each "word" or "char" of the transcript with its time, given wav2vec2's tokenizer."""
        if not (path := self.logits(audio).argmax(-1).tolist()):
            return []
        frame = self.model.config.inputs_to_logits_ratio
        return [
            TimedText(each[unit], int(each["start_offset"]) * frame, int(each["end_offset"]) * frame)
            for each in self.tokenizer.decode(path, **{f"output_{unit}_offsets": True})[f"{unit}_offsets"]
        ]

    def get_timed_words(self, audio: Audio) -> list[TimedText]:
        return self._decode_offsets(audio, "word")

    def get_timed_letters(self, audio: Audio) -> list[TimedText]:
        """Return the transcript's letters and spaces, without special tokens such as <unk>."""
        return [letter for letter in self._decode_offsets(audio, "char") if len(letter.text) == 1]

    def _make_labels(self, text: str, frames: int, is_inside: bool = False) -> list[list[int]]:
        """Return the token sequences that read as `text`: models differ in ending it with a space.

        With `is_inside`, other words surround it.
        """
        tokens, space = (
            _encode_text(self.tokenizer, text),
            getattr(self.tokenizer, "word_delimiter_token_id", None),
        )
        tokens = [space, *tokens, space] if is_inside and space is not None else tokens
        needed = len(tokens) + sum(a == b for a, b in pairwise(tokens))  # a blank parts double letters
        if needed > frames:
            raise ValueError(
                f"{text!r} does not fit the clip: it needs {needed} frames, and there are {frames}"
            )
        return [tokens] if space is None or is_inside or needed == frames else [tokens, [*tokens, space]]

    def _forward(self, model: Any, waveform: Tensor) -> Tensor:
        return model(extract_features(self.extractor, waveform.to(self.device))).logits[0].float()

    def _compute_ctc_losses(self, batch: Sequence[Tensor], labels: Sequence[list[list[int]]]) -> Tensor:
        """Return, for each clip's logits, the negative log-likelihood of any of its token sequences."""
        rows = [(logits, tokens) for logits, options in zip(batch, labels, strict=True) for tokens in options]
        log_probs = pad_sequence([logits for logits, _ in rows]).log_softmax(-1)
        expected = torch.tensor([token for _, tokens in rows for token in tokens], dtype=torch.long)
        lengths = torch.tensor([(len(logits), len(tokens)) for logits, tokens in rows])
        losses = ctc_loss(
            log_probs, expected.to(log_probs.device), lengths[:, 0], lengths[:, 1], self._blank_id, "none"
        )
        return -pad_sequence(
            list((-losses).split(list(map(len, labels)))), padding_value=-math.inf
        ).logsumexp(0)

    def loss(self, wave: Tensor, text: str) -> Tensor:
        logits = self._forward(self.model, wave)
        return self._compute_ctc_losses([logits], [self._make_labels(normalize(text), len(logits))])[0]

    def _compute_surrogate_logits(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        """Return what `logits` does, with a gradient."""
        if min(map(len, waveforms)) < MIN_SAMPLES:
            raise ValueError(f"no target fits a clip under {MIN_SAMPLES * 1000 // SAMPLE_RATE} ms")
        model = self._get_copy(make_surrogate)
        if self._uses_padded_batches and max(map(len, waveforms)) <= windows.MAX_UNWINDOWED_SAMPLES:
            return batching.compute_batch_logits(model, self.extractor, waveforms)
        forward = partial(self._forward, model)
        return [
            windows.compute_windowed_logits(forward, waveform, self._blank_id)
            if len(waveform) > windows.MAX_UNWINDOWED_SAMPLES
            else forward(waveform)
            for waveform in waveforms
        ]

    def group_queries(self, queries: Sequence[Query]) -> Iterable[Sequence[int]]:
        lengths = [len(query.waveform) for query in queries]
        return batching.group_by_length(lengths, BATCH_SAMPLES if self._uses_padded_batches else 0)

    def compute_attack_losses(self, queries: Sequence[Query]) -> list[AttackLoss]:
        with int8.enable_forward(all(query.is_coarse for query in queries)):
            all_logits = self._compute_surrogate_logits([query.waveform for query in queries])
        batch, labels = [], []
        for query, logits in zip(queries, all_logits, strict=True):
            start, end = (round(fraction * len(logits)) for fraction in query.span or (0, 1))
            batch.append(logits[start:end] / (TEMPERATURE if query.is_targeted else UNTARGETED_TEMPERATURE))
            labels.append(self._make_labels(query.text, end - start, query.span is not None))
        nlls = self._compute_ctc_losses(batch, labels)
        paths = torch.cat(batch).argmax(-1).cpu().split(list(map(len, batch)))
        outputs = []
        for query, nll, value, transcript in zip(
            queries, nlls, nlls.tolist(), map(self._decode, paths), strict=True
        ):
            sign = 1 if query.is_targeted else -1
            outputs.append(
                AttackLoss(sign * nll, sign * value, transcript, _matches_target(transcript, query.text))
            )
        return outputs

    def verify_target(self, audio: Audio, target: str) -> str | None:
        """The transcript, if it is the target and still would be had any near tie gone the other way."""
        readings = self._list_near_tie_transcripts(self._compute_stock_logits(audio), MARGIN)
        return readings[0].strip() if all(_matches_target(reading, target) for reading in readings) else None
