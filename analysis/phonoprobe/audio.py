"""Decoding of audio files of any format, sample rate and channel count to 16 kHz mono.

An audio reference is a path with optional suffixes: `#audio[7]` selects row 7 (from 0) of the
column `audio` of a Parquet file, and `#channel=2` selects the second channel.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from phonoprobe.errors import UserError

SAMPLE_RATE = 16_000
# In order of preference, for one recording that a directory holds in several formats.
AUDIO_SUFFIXES = (
    ".wav", ".flac", ".sph", ".nist", ".aiff", ".aif", ".aifc", ".au", ".caf", ".w64", ".rf64",
    ".wave", ".wv", ".ape", ".shn", ".mp3", ".m4a", ".m4b", ".aac", ".ogg", ".oga", ".opus", ".spx",
    ".wma", ".amr", ".3ga", ".gsm", ".mp2", ".mpga", ".ac3", ".mka", ".weba", ".webm", ".mp4",
    ".m4v", ".mov", ".mkv", ".avi", ".3gp", ".wmv", ".mpg", ".mpeg", ".flv", ".ogv", ".mts",
)  # fmt: skip
REFERENCE_PATTERN = re.compile(r"(.*?)(?:#([^#/]+)\[(\d+)\])?(?:#channel=(\d+))?", re.DOTALL)
BLOCK_FRAME_COUNT = 2**23  # minutes of audio, because the MP3 decoder warns at each restart
SPECTRUM_BLOCK_SIZE = 256  # windows per FFT call, whose spectra fit in the CPU's cache
MAX_MISSING_SECONDS = 0.15  # codec delay and padding make a declared length this inexact
MIN_PLACEHOLDER_SIZE = 0x7FFF_0000  # a writer that cannot seek declares at least this data size
UNCOMPRESSED_WAV_CODECS = (1, 3, 6, 7, 0xFFFE)
# The FFmpeg demuxers that read a duration. The others estimate it from the bit rate.
TIMED_DEMUXERS = ("mov", "matroska", "flac", "nistsphere", "wv", "ape")
TRUNCATED_REASON = "truncated or corrupt: part of its audio is missing"
UNREADABLE_REASON = "not readable as audio"

Waveform = NDArray[np.float32]
AudioSource = str | bytes  # a path, or the content of a file


class AudioError(UserError):
    """A recording is unusable. The message is a reason, without the file's name."""


class AudioReference(NamedTuple):
    """The parts of an audio reference. `channel` counts from 1, and 0 averages all channels."""

    path: str
    column: str = ""
    row: int = 0
    channel: int = 0


class AudioHeader(NamedTuple):
    """The format of a recording. `frame_count` is None if only decoding can determine it."""

    rate: int
    channel_count: int
    frame_count: int | None
    is_truncated: bool = False
    needs_ffmpeg: bool = False  # libsndfile cannot decode it, or would stop early


def convert_to_samples(seconds: float, rate: int = SAMPLE_RATE) -> int:
    """Convert `seconds` to the nearest sample count. All callers share this rounding."""
    return round(seconds * rate)


def parse_reference(reference: str) -> AudioReference:
    """Split an audio reference into its parts."""
    if "#" not in reference or not (match := REFERENCE_PATTERN.fullmatch(reference)):
        return AudioReference(reference)
    return AudioReference(match[1], match[2] or "", int(match[3] or 0), int(match[4] or 0))


def select_channel(reference: str, channel: int) -> str:
    """Return the reference to `channel` (from 1) of a recording, or `reference` if that is 0."""
    return f"{reference}#channel={channel}" if channel and reference else reference


def read_audio(reference: str | Path, start: float = 0.0, end: float | None = None) -> Waveform:
    """Decode the audio `reference` from `start` to `end` seconds, at `SAMPLE_RATE`."""
    parts = parse_reference(str(reference))
    try:
        source = load_source(parts)
        if (header := read_header(source)).needs_ffmpeg:
            waveform = _decode_recording(parts, Path(parts.path).stat().st_mtime_ns)
            stop = None if end is None else convert_to_samples(end)
            return waveform[convert_to_samples(start) : stop].copy()
        with _open_soundfile(source) as file:
            rate, offset = header.rate, convert_to_samples(start, header.rate)
            # An MP3 frame depends on earlier frames, so decoding starts up to one second early.
            preroll = min(offset, rate) if file.format == "MP3" else 0
            file.seek(offset - preroll)
            frame_count = -1 if end is None else convert_to_samples(end, rate) - offset + preroll
            frames = file.read(frame_count, "float32", always_2d=True)[preroll:]
        waveform = mix_channels(frames, parts.channel)
    except (AudioError, soundfile.SoundFileError) as error:
        raise UserError(f"{reference} cannot be read as audio ({error}). Restore it.") from None
    return waveform if rate == SAMPLE_RATE else soxr.resample(waveform, rate, SAMPLE_RATE)


def read_duration(reference: str) -> float:
    """Return the length of a recording in seconds. Raises `AudioError` if it is unreadable."""
    header = read_header(source := load_source(parse_reference(reference)))
    return (header.frame_count or sum(map(len, iter_blocks(source, header)))) / header.rate


def count_channels(reference: str) -> int:
    """Return the channel count of a recording, or 0 if it is missing or unreadable."""
    try:
        return read_header(load_source(parse_reference(reference))).channel_count
    except AudioError:
        return 0


def mix_channels(frames: Waveform, channel: int) -> Waveform:
    """Return `channel` of `frames`, or their mean if it is 0. A mono file fits any `channel`."""
    if frames.shape[1] == 1:
        return frames[:, 0]
    if not channel:  # NumPy's mean over a short last axis is ten times slower
        return reduce(np.add, frames.T) / frames.shape[1]
    if channel > frames.shape[1]:
        raise AudioError("has fewer channels than its row requires")
    return np.ascontiguousarray(frames[:, channel - 1])


def load_source(reference: AudioReference) -> AudioSource:
    """Return the path of `reference` or, for audio embedded in a Parquet file, its content."""
    if not os.path.isfile(reference.path):  # noqa: PTH113 (a Path costs as much as a header)
        raise AudioError("recording not found")
    if not reference.column:
        return reference.path
    modified_ns = Path(reference.path).stat().st_mtime_ns
    bounds = _read_row_group_bounds(reference.path, modified_ns)
    if (group := int(np.searchsorted(bounds, reference.row, "right")) - 1) == len(bounds) - 1:
        raise AudioError("recording not found")
    cells = _read_row_group(reference.path, modified_ns, reference.column, group)
    cell = cells[int(reference.row - bounds[group])].as_py()
    if isinstance(cell, dict) and cell.get("array"):
        soundfile.write(
            file := io.BytesIO(), cell["array"], cell["sampling_rate"], "FLOAT", format="WAV"
        )
        return file.getvalue()
    return (cell.get("bytes") if isinstance(cell, dict) else cell) or b""


@lru_cache(maxsize=64)
def _read_row_group_bounds(path: str, modified_ns: int) -> np.ndarray:
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    return np.cumsum([0, *(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))])


@lru_cache(maxsize=2)
def _read_row_group(path: str, modified_ns: int, column: str, group: int) -> Any:
    from pyarrow import ArrowException, parquet

    try:
        return parquet.ParquetFile(path).read_row_group(group, [column])[column]
    except (ArrowException, OSError, KeyError):
        raise AudioError(UNREADABLE_REASON) from None


def read_header(source: AudioSource) -> AudioHeader:
    """Read the format of `source`, and compare its declared size with its actual size."""
    try:
        with _open_binary(source) as file:
            size = len(source) if isinstance(source, bytes) else os.fstat(file.fileno()).st_size
            prefix = file.read(12)
            if prefix[:4] == b"RIFF" and (header := _read_wav_header(file, size)):
                return header
            if prefix[:4] == b"fLaC" and (header := _read_flac_header(file)):
                return header
            if prefix[:4] == b"OggS":
                if _ends_mid_page(file, size):
                    raise AudioError(TRUNCATED_REASON)
                return _read_ffmpeg_header(source)
            return _read_soundfile_header(source, file, size) or _read_ffmpeg_header(source)
    except (OSError, struct.error):
        raise AudioError(UNREADABLE_REASON) from None


def _open_binary(source: AudioSource) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return open(source, "rb", buffering=4096)  # noqa: PTH123 (a Path costs as much as a header)


def _open_soundfile(source: AudioSource) -> soundfile.SoundFile:
    return soundfile.SoundFile(io.BytesIO(source) if isinstance(source, bytes) else source)


def _read_wav_header(file: BinaryIO, size: int) -> AudioHeader | None:
    """Parse an uncompressed WAV file's chunks. libsndfile hides a wrong size, and is slower."""
    codec = channel_count = rate = frame_size = 0
    while len(chunk := file.read(8)) == 8:
        (name, length), offset = struct.unpack("<4sI", chunk), file.tell()
        if name == b"fmt ":
            codec, channel_count, rate, _, frame_size = struct.unpack("<HHIIH", file.read(14))
        file.seek(offset + length + length % 2)
        if name == b"data" and codec in UNCOMPRESSED_WAV_CODECS and rate and frame_size:
            excess, tolerance = size - offset - length, MAX_MISSING_SECONDS * rate * frame_size
            if excess > tolerance and not _is_at_metadata(file, excess):
                # The recorder stopped before it updated the header.
                return AudioHeader(rate, channel_count, None, needs_ffmpeg=True)
            is_truncated = -excess > tolerance and length < MIN_PLACEHOLDER_SIZE
            frame_count = min(length, size - offset) // frame_size
            return AudioHeader(rate, channel_count, frame_count, is_truncated)
    return None


def _is_at_metadata(file: BinaryIO, remaining_size: int) -> bool:
    """Return whether a RIFF chunk or an ID3 tag starts at the position of `file`."""
    name, length = struct.unpack("<4sI", file.read(8))
    return name[:3] == b"ID3" or bool(re.fullmatch(rb"[\w ]{4}", name) and length <= remaining_size)


def _read_flac_header(file: BinaryIO) -> AudioHeader | None:
    """Parse STREAMINFO, which is several times quicker than opening the file with libsndfile."""
    (fields,) = struct.unpack(">6xQ", file.read(14))
    rate, channel_count, frame_count = fields >> 44, (fields >> 41 & 7) + 1, fields % 2**36
    return AudioHeader(rate, channel_count, frame_count) if rate and frame_count else None


def _ends_mid_page(file: BinaryIO, size: int) -> bool:
    """Return whether the last page of an Ogg file, which declares no length, is incomplete."""
    file.seek(max(0, size - 2**16))
    page = file.read().rpartition(b"OggS\0")[2]
    return len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]])


def _read_soundfile_header(source: AudioSource, file: BinaryIO, size: int) -> AudioHeader | None:
    """Return the header from libsndfile, or None if it cannot find the length of `source`."""
    file.seek(0)
    prefix, tag_size = file.read(1024), 0
    if prefix[:3] == b"ID3":
        tag_size = 10 + sum(byte << 7 * (3 - index) for index, byte in enumerate(prefix[6:10]))
        file.seek(tag_size)
        prefix = file.read(1024)
    # A Xing header with these flags has the frame count and then the byte count of an MP3 stream.
    xing = re.search(rb"(?s)(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", prefix[:64])
    excess = size - tag_size - int.from_bytes(xing[1]) if xing else 0
    if (prefix[:1] == b"\xff" and not xing) or excess > 1024:  # no length, or concatenated files
        return None
    try:
        with _open_soundfile(source) as sound:
            header = AudioHeader(sound.samplerate, sound.channels, sound.frames)
            if sound.frames in (0, 2**63 - 1) or (sound.format == "MP3" and not xing):
                return None
            pattern = r"(?:data|SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)\)"
            sizes = re.findall(pattern, sound.extra_info)
    except (soundfile.SoundFileError, TypeError):  # TypeError: a .raw file has no header
        return None
    sphere_count = re.search(rb"\nsample_count -i (\d+)", prefix)
    is_truncated = (
        excess < -1024
        or any(int(actual) + 1024 < int(length) < MIN_PLACEHOLDER_SIZE for length, actual in sizes)
        or bool(sphere_count and int(sphere_count[1]) > (header.frame_count or 0) + 1024)
    )
    return header._replace(is_truncated=is_truncated)


@contextmanager
def _open_ffmpeg_stream(source: AudioSource) -> Iterator[Any]:
    """Yield the audio stream of `source`. A playlist cannot make FFmpeg open a file or a URL."""
    import av

    try:
        with _open_binary(source) as file:
            is_wav = file.read(4) == b"RIFF" and file.read(8).endswith(b"WAVE")
            is_stale = is_wav and _read_wav_header(file, _get_size(file))
            options = {"protocol_whitelist": "none"} | ({"ignore_length": "1"} if is_stale else {})
            file.seek(0)
            with av.open(file, "r", container_options=options) as media:
                if len(media.streams.audio) > 1:
                    raise AudioError("has several audio tracks; save each speaker's as a file")
                if not (media.streams.audio and media.streams.audio[0].codec_context):
                    raise AudioError(UNREADABLE_REASON)
                yield media.streams.audio[0]
    except (av.FFmpegError, OSError, ValueError):
        raise AudioError(UNREADABLE_REASON) from None


def _get_size(file: BinaryIO) -> int:
    position, size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(position)
    return size


def _read_ffmpeg_header(source: AudioSource) -> AudioHeader:
    with _open_ffmpeg_stream(source) as stream:
        container, codec, seconds = stream.container, stream.codec_context, 0.0
        if not (codec.rate and codec.channels):
            raise AudioError(UNREADABLE_REASON)
        if container.format.name.partition(",")[0] in TIMED_DEMUXERS:
            if stream.duration:
                seconds = float(stream.duration * stream.time_base)
            elif container.duration and len(container.streams) == 1:
                seconds = (container.duration - max(0, container.start_time or 0)) / 10**6
        frame_count = convert_to_samples(seconds, codec.rate) or None
        return AudioHeader(codec.rate, codec.channels, frame_count, needs_ffmpeg=True)


def iter_blocks(source: AudioSource, header: AudioHeader) -> Iterator[Waveform]:
    """Yield all of `source` as arrays of frames by channels. Raises `AudioError` if it is cut."""
    frame_count = 0
    iter_decoded = _iter_ffmpeg_blocks if header.needs_ffmpeg else _iter_soundfile_blocks
    for block in iter_decoded(source):
        frame_count += len(block)
        yield block
    if (header.frame_count or 0) - frame_count > MAX_MISSING_SECONDS * header.rate:
        raise AudioError(TRUNCATED_REASON)


def _iter_soundfile_blocks(source: AudioSource) -> Iterator[Waveform]:
    file = None
    try:
        with _open_soundfile(source) as file:
            while len(block := file.read(BLOCK_FRAME_COUNT, "float32", always_2d=True)):
                yield block
    except soundfile.SoundFileError:
        raise AudioError(UNREADABLE_REASON if file is None else TRUNCATED_REASON) from None


def _iter_ffmpeg_blocks(source: AudioSource) -> Iterator[Waveform]:
    import av

    with _open_ffmpeg_stream(source) as stream:
        codec = stream.codec_context
        layout, rate, channel_count = codec.layout, codec.rate, codec.channels
        resamplers: dict[tuple, av.AudioResampler] = {}  # concatenated files can differ in format
        lost_seconds = 0.0
        for packet in stream.container.demux(stream):
            frames = None
            with suppress(av.InvalidDataError):  # such as a tag between two MP3 frames
                frames = packet.decode()
            if frames is None:
                lost_seconds += float((packet.duration or 0) * stream.time_base)
                if lost_seconds > MAX_MISSING_SECONDS:
                    raise AudioError(TRUNCATED_REASON)
            for frame in frames or ():
                key = frame.format.name, frame.layout.name, frame.rate
                if key not in resamplers:
                    resamplers[key] = av.AudioResampler("flt", layout, rate)
                for converted in resamplers[key].resample(frame):
                    yield np.asarray(converted.to_ndarray(), np.float32).reshape(-1, channel_count)


@lru_cache(maxsize=2)
def _decode_recording(reference: AudioReference, modified_ns: int) -> Waveform:
    """Decode a whole recording, because seeking in FFmpeg's formats is not sample-accurate."""
    header = read_header(source := load_source(reference))
    blocks = (mix_channels(block, reference.channel) for block in iter_blocks(source, header))
    return resample_blocks(blocks, header.rate, SAMPLE_RATE)


def resample_blocks(blocks: Iterator[Waveform], rate: int, target_rate: int) -> Waveform:
    """Resample and concatenate consecutive `blocks`, without holding them all in memory."""
    if (first := next(blocks, None)) is None:
        return np.zeros(0, np.float32)
    if rate == target_rate:
        return np.concatenate([first, *blocks])
    resampler = soxr.ResampleStream(rate, target_rate, first.shape[1] if first.ndim > 1 else 1)
    output = [resampler.resample_chunk(first), *map(resampler.resample_chunk, blocks)]
    return np.concatenate([*output, resampler.resample_chunk(first[:0], last=True)])


def iter_power_spectra(
    waveform: Waveform, window: NDArray[np.float64], hop_length: int, fft_length: int
) -> Iterator[NDArray[np.float64]]:
    """Yield blocks of windows × frequency bins. Window k starts at sample k × `hop_length`."""
    segments = sliding_window_view(waveform, len(window))[::hop_length]
    for start in range(0, len(segments), SPECTRUM_BLOCK_SIZE):
        spectra = np.fft.rfft(segments[start : start + SPECTRUM_BLOCK_SIZE] * window, fft_length)
        yield spectra.real**2 + spectra.imag**2
