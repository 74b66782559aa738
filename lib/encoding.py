"""Write a copy of a media file in which some audio samples are replaced."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from numpy.typing import NDArray

from lib.decoding import Recording, Track, TrackDecoder, expand_channels, get_start_seconds, open_media
from lib.files import replace_atomically

# (samples x channels to change in place, the first channel's index in the file, the first sample's, the rate)
type Editor = Callable[[NDArray, int, int, int], None]

MP4_FAMILY = "mov,mp4,m4a,3gp,3g2,mj2"
MUXERS = {"aac": "adts", "matroska,webm": "matroska", MP4_FAMILY: "mp4"}  # where the demuxer's name differs
MUXERS_BY_SUFFIX = {
    ("matroska,webm", ".webm"): "webm",
    (MP4_FAMILY, ".mov"): "mov",
    (MP4_FAMILY, ".3gp"): "3gp",
}
ENCODERS = {"opus": "libopus", "vorbis": "libvorbis"}  # FFmpeg's own are experimental
NAMED_LAYOUTS = {1: "mono", 2: "stereo"}  # a WAV may leave its layout unspecified, which some encoders refuse
OPUS_BIT_RATES = (16_000, 256_000)  # for each channel
VORBIS_QUALITY = 5 * 118  # libvorbis refuses many bit rates; FFmpeg scales a quality level by 118
BLOCK_SAMPLES = 16_384


def _get_flac_depth(stream_info: bytes) -> int:
    return (int.from_bytes(stream_info[12:14]) >> 4 & 31) + 1


def _add_audio_stream(output: Any, source: Any, track: Track) -> Any:
    """Add a stream with the codec, sample rate, sample format and channels of `source`."""
    context = source.codec_context
    name = ENCODERS.get(context.codec.canonical_name, context.codec.canonical_name)
    try:
        stream = output.add_stream(name, rate=context.sample_rate)
    except ValueError as error:
        raise ValueError(f"FFmpeg cannot encode {name} in {output.format.name}") from error
    formats = stream.codec_context.codec.audio_formats
    stream.format = next(
        (each for each in formats if each.packed.name == context.format.packed.name), formats[0]
    )
    stream.layout = NAMED_LAYOUTS.get(len(track.channels), track.layout)
    stream.bit_rate = track.bit_rate
    if name == "libopus":
        low, high = (each * track.layout.nb_channels for each in OPUS_BIT_RATES)
        stream.bit_rate = min(max(track.bit_rate, low), high)
    elif name == "libvorbis":
        stream.options = {"flags": "+qscale", "global_quality": str(VORBIS_QUALITY)}
    elif name == "flac" and _get_flac_depth(context.extradata) == 32:
        stream.options = {"bits_per_raw_sample": "32", "strict": "experimental"}  # the default is at most 24
    return stream


class _TrackWriter:
    """Decodes one track at its own rate and depth, edits its samples and encodes them."""

    def __init__(self, output: Any, source: Any, track: Track, first_channel: int, edit: Editor) -> None:
        self.stream = _add_audio_stream(output, source, track)
        self.sample_format, self.sample_rate = self.stream.format.packed.name, self.stream.sample_rate
        self.decoder = TrackDecoder(source, self.sample_format, self.sample_rate)
        self.layout, self.first_channel, self.edit = self.stream.layout, first_channel, edit
        container, self.sample_count = source.container, 0
        self.start = round(get_start_seconds(container) * self.sample_rate) if container.streams.video else 0
        self.max_samples = None  # MP4 declares where the padding of the last frame starts
        if container.format.name == MP4_FAMILY and source.duration:
            end_seconds = ((source.start_time or 0) + source.duration) * source.time_base
            self.max_samples = round((end_seconds - get_start_seconds(container)) * self.sample_rate)

    def _encode_block(self, samples: NDArray) -> list[Any]:
        samples = expand_channels(samples, self.layout.nb_channels).copy(order="C")
        self.edit(samples, self.first_channel, self.sample_count, self.sample_rate)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), self.sample_format, self.layout)
        frame.sample_rate, frame.time_base = self.sample_rate, Fraction(1, self.sample_rate)
        frame.pts = self.start + self.sample_count
        self.sample_count += len(samples)
        return self.stream.encode(frame)

    def encode(self, blocks: Iterable[NDArray]) -> Iterator[Any]:
        for block in blocks:
            kept = (
                block if self.max_samples is None else block[: max(self.max_samples - self.sample_count, 0)]
            )
            for start in range(0, len(kept), BLOCK_SAMPLES):
                yield from self._encode_block(kept[start : start + BLOCK_SAMPLES])

    def flush(self) -> Iterator[Any]:
        yield from self.encode(self.decoder.flush())
        yield from self.stream.encode(None)


def _generate_packets(source: Any, output: Any, recording: Recording, edit: Editor) -> Iterator[Any]:
    writers, videos, tracks, channel_count = {}, {}, iter(recording.tracks), 0
    for stream in source.streams:
        if stream.type == "audio":
            writers[stream.index] = _TrackWriter(output, stream, track := next(tracks), channel_count, edit)
            channel_count += len(track.channels)
        elif stream.type == "video" and not stream.disposition & av.stream.Disposition.attached_pic:
            videos[stream.index] = output.add_stream_from_template(stream, opaque=True)
    for packet in source.demux():
        if writer := writers.get(packet.stream.index):
            yield from writer.encode(writer.decoder.decode(packet))
        elif packet.size and packet.stream.index in videos:
            packet.stream = videos[packet.stream.index]
            yield packet
    for writer in writers.values():
        yield from writer.flush()


def write_edited_copy(input_path: Path, output_path: Path, recording: Recording, edit: Editor) -> None:
    """Write `input_path`, whose decoded form is `recording`, with `edit` applied to each block of samples.

    The container, codecs, sample rates and channels stay, and video is copied. Tags, chapters, subtitles,
    cover art and data tracks are dropped. The output is written whole or not at all.
    """
    with open_media(input_path) as source, replace_atomically(output_path) as temporary_path:
        demuxer = source.format.name
        muxer = MUXERS_BY_SUFFIX.get((demuxer, input_path.suffix.lower()), MUXERS.get(demuxer, demuxer))
        options = {"fflags": "+bitexact"} | ({"rf64": "auto"} if muxer == "wav" else {})
        with av.open(f"file:{temporary_path.absolute()}", "w", muxer, container_options=options) as output:
            for packet in _generate_packets(source, output, recording, edit):
                if muxer != "adts" or packet.pts >= 0:  # ADTS cannot mark the encoder's delay
                    output.mux(packet)
