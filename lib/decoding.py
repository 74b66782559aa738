"""Decode the audio tracks of a media file with PyAV, keeping their timing and naming any loss."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile
from numpy.typing import NDArray

MAX_HOURS = 4
# Timestamps may run ahead of the samples by the larger of these. Vorbis's do by part of a block.
GAP_TOLERANCE_SECONDS = 0.03
GAP_TOLERANCE_SAMPLES = 1024
RESTART_SECONDS = 1  # a timestamp this far back starts the next part of a chained file
MAX_LOST_START_SECONDS = 10  # a stream that starts later was recorded from the middle of a broadcast
END_TOLERANCE_SECONDS = 0.25
MAX_NAMED_LOSSES = 5
TAG_PREFIXES = (b"ID3", b"TAG", b"APETAGEX")  # between the parts of a joined MP3
ID3V1_BYTES = 128
MAX_OGG_PAGE_BYTES = 65_307
UNKNOWN_RIFF_SIZE = 0x7FFF_0000  # a WAV that was written to a pipe declares at least this size
SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


def check_duration(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise ValueError(f"{seconds / 3600:.1f} hours of audio are past the limit of {MAX_HOURS}")


def _read_tail(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - byte_count, 0))
        return file.read()


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _get_source(path: Path) -> str | io.BytesIO:
    """Return what FFmpeg should open to decode all of `path` correctly."""
    if _read_header(path).startswith(b"RIFX"):  # FFmpeg would take big-endian samples for little-endian
        with soundfile.SoundFile(path) as file:
            samples = file.read(dtype="float64" if file.subtype in ("FLOAT", "DOUBLE") else "int32")
            soundfile.write(swapped := io.BytesIO(), samples, file.samplerate, file.subtype, format="WAV")
        return io.BytesIO(swapped.getvalue())
    url = f"file:{path.absolute()}"
    if path.suffix.lower() == ".flac" and _read_tail(path, ID3V1_BYTES).startswith(b"TAG"):
        return f"subfile,,start,0,end,{path.stat().st_size - ID3V1_BYTES},,:{url}"  # or the last frame fails
    return url


@contextmanager
def open_media(path: Path) -> Iterator[Any]:
    """Open a local file that has audio. FFmpeg's errors are raised as ValueError."""
    if not path.stat().st_size:
        raise ValueError("the file is empty")
    try:
        options = {"protocol_whitelist": "file,subfile"}  # a playlist must not reach the network
        container = av.open(_get_source(path), container_options=options, metadata_errors="replace")
    except (av.FFmpegError, soundfile.SoundFileError) as error:
        raise ValueError("it is damaged or cut short, or not in a format that FFmpeg reads") from error
    with container:
        if not container.streams.audio:
            raise ValueError("it has no audio track")
        if any(stream.codec_context is None for stream in container.streams.audio):
            raise ValueError("FFmpeg has no decoder for its codec")
        try:
            yield container
        except av.FFmpegError as error:
            raise ValueError(f"FFmpeg failed: {error.strerror}") from error


def get_start_seconds(container: Any) -> float:
    """Return the timestamp at which the earliest audio track starts."""
    return min(float((stream.start_time or 0) * stream.time_base) for stream in container.streams.audio)


class TrackDecoder:
    """Turns one track's packets into arrays of samples x channels, in one sample format and rate.

    A gap in the timestamps becomes silence, so that later samples keep their times.
    """

    def __init__(self, stream: Any, sample_format: str, sample_rate: int) -> None:
        self.sample_format, self.sample_rate = sample_format, sample_rate
        self.losses: list[str] = []
        self.layout = stream.codec_context.layout  # the widest so far
        self._origin = get_start_seconds(container := stream.container)
        self.seconds = 0.0  # decoded so far
        self._drift: float | None = None  # of the last timestamp from `seconds`
        self._resampler: Any = None
        self._input_format: tuple[str, str, int] | None = None
        starts_at_zero = container.format.name in ("ogg", "matroska,webm") and len(container.streams) == 1
        if starts_at_zero and self._origin < MAX_LOST_START_SECONDS:
            self._origin = self._drift = 0.0

    def _resample(self, frame: Any) -> Iterator[NDArray]:
        for converted in self._resampler.resample(frame) if self._resampler else ():
            count, channel_count = converted.samples, converted.layout.nb_channels
            samples = np.frombuffer(
                converted.planes[0], SAMPLE_TYPES[self.sample_format], count * channel_count
            )
            yield samples.reshape(count, channel_count).copy()

    def flush(self) -> Iterator[NDArray]:
        yield from self._resample(None)
        self._resampler = self._input_format = None

    def _insert_silence(self, seconds: float) -> Iterator[NDArray]:
        check_duration(self.seconds + seconds)
        yield from self.flush()
        self.seconds += seconds
        zero = 128 if self.sample_format == "u8" else 0
        yield np.full((round(seconds * self.sample_rate), 1), zero, SAMPLE_TYPES[self.sample_format])

    def _fill_gap(self, frame: Any) -> Iterator[NDArray]:
        drift = frame.time - self._origin - self.seconds
        tolerance = max(GAP_TOLERANCE_SECONDS, GAP_TOLERANCE_SAMPLES / frame.sample_rate)
        if drift > tolerance:
            if self._drift is not None and drift - self._drift > tolerance:
                self.losses.append(f"{drift:.2f} s are missing at {self.seconds:.2f} s")
            yield from self._insert_silence(drift)
        elif drift < -RESTART_SECONDS:
            self._origin += drift
        self._drift = frame.time - self._origin - self.seconds

    def decode(self, packet: Any) -> Iterator[NDArray]:
        try:
            frames = packet.decode()
        except av.FFmpegError:
            seconds, stream = float((packet.duration or 0) * packet.time_base), packet.stream
            if not bytes(packet).startswith(TAG_PREFIXES):
                self.losses.append(f"a packet at {self.seconds:.2f} s is damaged or cut short")
                if stream.container.format.name == "mp3" and stream.bit_rate and seconds:
                    # The file has no timestamps, and this packet holds every frame up to the next good one.
                    seconds *= max(round(packet.size * 8 / stream.bit_rate / seconds), 1)
            yield from self._insert_silence(seconds)
            return
        for frame in frames:
            if frame.time is not None:
                yield from self._fill_gap(frame)
            if (
                input_format := (frame.format.name, frame.layout.name, frame.sample_rate)
            ) != self._input_format:
                yield from self.flush()
                self._resampler = av.AudioResampler(self.sample_format, rate=self.sample_rate)
                self._input_format = input_format
                self.layout = max(self.layout, frame.layout, key=lambda layout: layout.nb_channels)
            self.seconds += frame.samples / frame.sample_rate
            check_duration(self.seconds)
            yield from self._resample(frame)


def expand_channels(samples: NDArray, channel_count: int) -> NDArray:
    """Return samples x `channel_count`, repeating the channels of a narrower part of a track."""
    return (
        samples
        if samples.shape[1] == channel_count
        else samples[:, np.arange(channel_count) % samples.shape[1]]
    )


def _is_truncated(path: Path, container: Any, end_seconds: float) -> bool:
    """Return whether the file ends before its container says that it does. Packets reach `end_seconds`."""
    name, size = container.format.name, path.stat().st_size
    if name == "ogg":  # it declares no duration, but flags its last page, whose header gives its size
        page = _read_tail(path, MAX_OGG_PAGE_BYTES).rpartition(b"OggS\0")[2]
        return len(page) < 22 or not page[0] & 4 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]])
    if name == "wav":
        header = _read_header(path)
        declared_size = int.from_bytes(header[4:], "big" if header.startswith(b"RIFX") else "little")
        return size < declared_size < UNKNOWN_RIFF_SIZE
    declared_seconds = (container.duration or 0) / av.time_base
    if name in ("mp3", "aac", "amr", "ac3", "eac3"):  # FFmpeg may have estimated the duration from the size
        return declared_seconds * (container.streams.audio[0].bit_rate or 0) / 8 > 1.01 * size
    return declared_seconds > end_seconds + END_TOLERANCE_SECONDS


@dataclass
class Track:
    channels: NDArray[np.float32]  # channels x samples
    layout: Any  # PyAV's, of the part with the most channels
    bit_rate: int  # as measured


@dataclass
class Recording:
    tracks: list[Track]  # all as long as the longest
    losses: list[str] = field(default_factory=list)  # each names a position at which audio is missing

    @property
    def channels(self) -> list[NDArray[np.float32]]:
        return [channel for track in self.tracks for channel in track.channels]

    def describe_losses(self) -> str:
        further = len(self.losses) - MAX_NAMED_LOSSES
        return "; ".join(self.losses[:MAX_NAMED_LOSSES]) + (f"; and {further} more" if further > 0 else "")


def _join_blocks(blocks: list[NDArray], channel_count: int, sample_count: int) -> NDArray[np.float32]:
    channels, start = np.zeros((channel_count, sample_count), np.float32), 0
    for block in blocks:
        channels[:, start : start + len(block)] = expand_channels(block, channel_count).T
        start += len(block)
    return channels


def decode_file(path: Path, sample_rate: int) -> Recording:
    """Return every audio track of a file at `sample_rate`. Raises ValueError if it has no samples."""
    with open_media(path) as container:
        check_duration((container.duration or 0) / av.time_base)
        decoders = {each.index: TrackDecoder(each, "flt", sample_rate) for each in container.streams.audio}
        blocks: dict[int, list[NDArray]] = {index: [] for index in decoders}
        end_seconds, byte_counts = 0.0, dict.fromkeys(decoders, 0)
        for packet in container.demux():
            if packet.pts is not None:
                end_seconds = max(
                    end_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base)
                )
            if (index := packet.stream.index) in decoders:
                blocks[index] += decoders[index].decode(packet)
                byte_counts[index] += packet.size
        for index, decoder in decoders.items():
            blocks[index] += decoder.flush()
        sample_count = max(sum(map(len, each)) for each in blocks.values())
        losses = [loss for decoder in decoders.values() for loss in decoder.losses]
        audio_end_seconds = get_start_seconds(container) + sample_count / sample_rate
        if _is_truncated(path, container, max(end_seconds, audio_end_seconds)):
            losses.append(f"it is cut short at {sample_count / sample_rate:.2f} s")
    if not any(decoder.seconds for decoder in decoders.values()):
        raise ValueError("; ".join(["it holds no samples", *losses]))
    tracks = [
        Track(
            _join_blocks(blocks.pop(index), decoder.layout.nb_channels, sample_count),
            decoder.layout,
            round(8 * byte_counts[index] / (decoder.seconds or 1)),
        )
        for index, decoder in decoders.items()
    ]
    return Recording(tracks, losses)
