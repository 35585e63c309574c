"""Import alignments from TextGrids: a corpus's own, and those that MFA writes."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pandas as pd

from phonoprobe.alignment.phone_sets import (
    PhoneSet,
    detect_phone_set,
    get_canonical_phone,
    is_unknown_label,
    normalize_phone_label,
)
from phonoprobe.alignment.utterance_alignment import Phone, UtteranceAlignment
from phonoprobe.audio import AudioError, read_duration
from phonoprobe.errors import UserError
from phonoprobe.io.textgrid import (
    TIER_HINT,
    Interval,
    Tier,
    TierNames,
    format_tier_names,
    read_textgrid,
    remove_pauses,
    warn_unused_tiers,
)
from phonoprobe.text import is_annotation

TIME_DECIMALS = 9
MIN_TIMIT_COVERAGE = 0.55
MIN_PAUSE_SECONDS = 0.001
MAX_OVERRUN_SECONDS = 0.5  # phones may end this long after the audio, and are then clipped


@dataclass(frozen=True)
class SpeakerTiers:
    """One speaker's word and phone intervals, in time order and without pauses.

    `unused_tier_names` are the file's other tiers, except those of other speakers.
    """

    words: list[Interval]
    phones: list[Interval]
    unused_tier_names: list[str]

    def extract_span(self, start: float, end: float, phone_set: PhoneSet) -> UtteranceAlignment:
        """Return the phones whose midpoint is between `start` and `end`, clipped to that span."""
        onsets = [word.start for word in self.words]
        phones_by_word: dict[int, list[Phone]] = {
            index: [] for index, word in enumerate(self.words) if start <= word.midpoint < end
        }
        for phone in self.phones:
            label = start <= phone.midpoint < end and normalize_phone_label(phone.label, phone_set)
            if label:
                index = bisect_right(onsets, phone.midpoint) - 1
                span = max(phone.start, start), min(phone.end, end)
                phones_by_word.setdefault(index, []).append(Phone(label, "", 0, *span))
        words = [(self.words[i].label, phones_by_word[i]) for i in sorted(phones_by_word)]
        # An aligner may have pronounced an annotation, as in (laughs) = L AE F S.
        words = [
            (word, [] if is_annotation(word) and word != "<unk>" else phones)
            for word, phones in words
        ]
        return UtteranceAlignment(
            [
                phone._replace(word=word, word_index=index)
                for index, (word, phones) in enumerate(words)
                for phone in phones
            ],
            [word or "<unk>" for word, phones in words if not phones],
        )


def read_speaker_tiers(
    path: str | Path, speaker: str = "", tier_names: TierNames | None = None
) -> SpeakerTiers:
    """Read the file's only word and phone tiers or, if it has several pairs, those of `speaker`."""
    tiers = read_textgrid(Path(path), tier_names)
    phone_tiers = [tier for tier in tiers if tier.role == "phones" and tier.intervals is not None]
    has_several_speakers = len({tier.speaker for tier in phone_tiers}) > 1
    if has_several_speakers:
        phone_tiers = [t for t in phone_tiers if t.speaker.casefold() == speaker.casefold()]
    if len(phone_tiers) != 1:
        expected = f"{speaker} - phones" if has_several_speakers else "phones"
        raise UserError(
            f"needs one interval tier named {expected!r}, but its tiers are"
            f" {format_tier_names(tiers)}. {TIER_HINT}"
        )
    word_tiers = [
        tier
        for tier_speaker in (phone_tiers[0].speaker.casefold(), "")
        for tier in tiers
        if (tier.role, tier.speaker.casefold()) == ("words", tier_speaker)
    ][:1]
    phones = [phone for phone in _round_times(phone_tiers) if get_canonical_phone(phone.label)]
    words = [w._replace(label=w.label.casefold()) for w in remove_pauses(_round_times(word_tiers))]
    unused_tier_names = [
        tier.name
        for tier in tiers
        if tier not in phone_tiers + word_tiers and not tier.speaker and tier.intervals
    ]
    return SpeakerTiers(
        sorted(words + _infer_unlabelled_words(words, phones)), phones, unused_tier_names
    )


def _round_times(tiers: list[Tier]) -> list[Interval]:
    """Return the intervals of `tiers`, with times rounded to `TIME_DECIMALS`."""
    return [
        Interval(round(start, TIME_DECIMALS), round(end, TIME_DECIMALS), label)
        for tier in tiers
        for start, end, label in tier.intervals or []
    ]


def _get_tier_names(utterances: pd.DataFrame) -> TierNames:
    """Return the names from `--tier`, which the manifest stores as JSON in the column `tiers`."""
    return next(map(json.loads, utterances.get("tiers", [])), {})


def _infer_unlabelled_words(words: list[Interval], phones: list[Interval]) -> list[Interval]:
    """Group the phones outside `words` into words, from pause to pause.

    Without a word tier, each `spn` is a word of its own. With one, it is noise between words.
    """
    onsets = [word.start for word in words]
    inferred: list[Interval] = []
    unassigned_phones = (
        phone
        for phone in phones
        if not (index := bisect_right(onsets, phone.midpoint))
        or phone.midpoint >= words[index - 1].end
    )
    runs = groupby(unassigned_phones, lambda phone: not is_unknown_label(phone.label))
    for is_known, run in runs:
        for position, phone in enumerate(run):
            if is_known and position and phone.start - inferred[-1].end < MIN_PAUSE_SECONDS:
                inferred[-1] = inferred[-1]._replace(end=phone.end)
            elif is_known or not words:
                inferred.append(phone._replace(label=""))
    return inferred


def validate_textgrids(utterances: pd.DataFrame) -> list[str]:
    """Return an error per unusable TextGrid of `utterances`, naming its row and file."""
    return scan_textgrids(utterances)[0]


def scan_textgrids(utterances: pd.DataFrame) -> tuple[list[str], dict[PhoneSet, str]]:
    """Return the TextGrids' errors, and the location of the first TextGrid in each phone set.

    The names of unused tiers are logged.
    """
    errors: list[str] = []
    examples: dict[PhoneSet, str] = {}
    unused_tier_names: set[str] = set()
    prealigned = utterances[utterances.textgrid != ""]
    tier_names = _get_tier_names(utterances)
    for row in prealigned.drop_duplicates(["textgrid", "speaker", "audio"]).itertuples():
        try:
            tiers = read_speaker_tiers(row.textgrid, row.speaker, tier_names)
            _check_duration(tiers, row.audio, row.textgrid)
        except UserError as error:
            errors.append(f"{row.source}: {row.textgrid} {error}")
            continue
        unused_tier_names.update(tiers.unused_tier_names)
        if phone_set := detect_phone_set(phone.label for phone in tiers.phones):
            examples.setdefault(phone_set, f"{row.source}: {row.textgrid}")
    warn_unused_tiers(unused_tier_names)
    if len(examples) > 1:
        errors.append(
            f"{examples['IPA']} is not in ARPAbet, but {examples['ARPAbet']} is;"
            " a corpus must use one phone set"
        )
    return errors, examples


def iter_textgrid_alignments(
    utterances: pd.DataFrame, phone_set: PhoneSet
) -> Iterator[UtteranceAlignment]:
    """Yield each utterance's span of its TextGrid. Consecutive rows share one parse."""
    tier_names = _get_tier_names(utterances)
    groups = groupby(utterances.itertuples(), lambda row: (row.textgrid, row.speaker))
    for (path, speaker), rows in groups:
        tiers = read_speaker_tiers(path, speaker, tier_names)
        yield from (tiers.extract_span(row.start, row.end, phone_set) for row in rows)


def _check_duration(tiers: SpeakerTiers, audio_path: str, path: str) -> None:
    try:
        duration = read_duration(audio_path)
    except AudioError:
        return  # the validation of the recordings reports unreadable audio
    end = max((phone.end for phone in tiers.phones), default=0.0)
    if end > duration + MAX_OVERRUN_SECONDS:
        raise UserError(f"has phones up to {end:.1f} s, but {audio_path} ends at {duration:.1f} s")
    if path.lower().endswith(".phn"):
        # TIMIT labels the whole recording, so an early end means a lower sample rate.
        labels = read_textgrid(Path(path))[0].intervals
        if labels and labels[-1].end < MIN_TIMIT_COVERAGE * duration:
            raise UserError(f"ends long before {audio_path}. Its sample numbers must be at 16 kHz")
