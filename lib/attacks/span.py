"""PGD on one span of a long recording, so that the target appears in the transcript of the whole.

An example holds only in the context that it was made in. A CTC model's steps start on short, random
excerpts, which are cheap, and end on the windows in which the recording is transcribed.
"""

from dataclasses import dataclass

import numpy as np
import torch

from lib.attacks.clip_attack import Request
from lib.attacks.pgd import PgdAttack, PgdConfig
from lib.audio import SAMPLE_RATE, Audio, quantize_to_pcm16
from lib.recognizers import windows
from lib.recognizers.base import AttackLoss, Query
from lib.recognizers.ctc import CTC
from lib.segmentation import Span


@dataclass(frozen=True)
class SpanConfig(PgdConfig):
    steps: int = 1000
    stops_at_success: bool = True
    margin_samples: tuple[int, int] = (SAMPLE_RATE // 4, SAMPLE_RATE)  # around an excerpt
    excerpt_steps: int = 40  # after which the steps move to the real context
    method: str = "span"


class SpanAttack(PgdAttack):
    def __init__(self, request: Request, config: SpanConfig) -> None:
        assert request.span is not None
        super().__init__(request, config)
        self.span, self.span_config, self.recording = request.span, config, quantize_to_pcm16(request.clean)
        (start, end), asr = self.span, request.asr
        if isinstance(asr, CTC):
            self.context, self.prefix = windows.find_context(self.span, len(self.recording)), ""
            self.frame_samples = getattr(asr.model.config, "inputs_to_logits_ratio", windows.HOP_UNIT)
        else:
            margin = (windows.MAX_UNWINDOWED_SAMPLES - (end - start)) // 2
            first = max(min(start - margin, len(self.recording) - windows.MAX_UNWINDOWED_SAMPLES), 0)
            self.context = first, min(first + windows.MAX_UNWINDOWED_SAMPLES, len(self.recording))
            self.prefix = asr.transcribe(self.recording[first:start])
        self.excerpt_steps = config.excerpt_steps if isinstance(asr, CTC) else 0
        self.context_waveform = torch.tensor(self.recording[slice(*self.context)], device=asr.device)

    def _draw_excerpt(self) -> Span:
        """Return a part of the context around the span, on the context's grid of frames."""
        before, after = self.victim.step_rng.integers(*self.span_config.margin_samples, 2).tolist()
        offset = max(self.span[0] - before - self.context[0], 0) // self.frame_samples * self.frame_samples
        return self.context[0] + offset, min(self.span[1] + after, self.context[1])

    def make_queries(self) -> list[Query]:
        first, last = self._draw_excerpt() if self.step_count < self.excerpt_steps else self.context
        excerpt = self.context_waveform[first - self.context[0] : last - self.context[0]]
        start, end = (index - first for index in self.span)
        query = self.make_query(torch.cat([excerpt[:start], self.make_waveform(), excerpt[end:]]))
        return [query._replace(span=(start / len(excerpt), end / len(excerpt)), prefix=self.prefix)]

    def observe_loss(self, output: AttackLoss) -> None:
        super().observe_loss(
            output._replace(is_text=output.is_text and self.step_count >= self.excerpt_steps)
        )

    def embed(self, audio: Audio) -> Audio:
        return np.concatenate([self.recording[: self.span[0]], audio, self.recording[self.span[1] :]])
