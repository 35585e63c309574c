"""Parse Praat TextGrids, and extract transcripts and speaker turns from their tiers."""

import logging
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import median
from typing import NamedTuple

import parselmouth
import regex
from parselmouth.praat import call

from phonoprobe.errors import UserError, format_error_list
from phonoprobe.io.text_files import read_text
from phonoprobe.text import get_spoken_words

logger = logging.getLogger(__name__)

TierNames = Mapping[str, str]  # the user's tier name for each of `TIER_ROLES` that needs one

TIER_ROLES = ("phones", "words", "utterances")
TIER_HINT = "Name the tier with --tier phones=NAME"
# The usual names in each role. WebMAUS's are MAU and ORT-MAU; its KAN-MAU is neither.
ROLE_PATTERNS = {"phones": r"phon(?:e|eme)?s?|phn", "words": r"words?|wrd|ort(?:-mau)?"}
WEBMAUS_PHONE_TIER = "mau"
# One or two base symbols of ARPAbet, IPA or SAMPA with any diacritics, or a longer TIMIT label.
PHONE_LABEL_PATTERN = regex.compile(
    r"""[ˈˌ"%]? (?:[\p{Latin}\p{Greek}@{}?&3-9] (?:[\p{M}\p{Lm}\p{Sk}:~=\\0-2]|_\w)*){1,2}
    | (?i:[bdgptk]cl|axr|ax-h|eng|epi)""",
    regex.VERBOSE,
)
PROSODIC_LABELS = {"C", "V", "H", "L"}  # consonant, vowel, high tone and low tone
MIN_PHONE_LABEL_FRACTION = 0.85
MAX_MEDIAN_PHONE_SECONDS = 0.25
# One row of Praat's "List" command: start, label and end, separated by tabs.
INTERVAL_ROW_PATTERN = regex.compile(r"(?ms)^([-+.\de]+)\t(.*?)\t([-+.\de]+)$")
LIST_DECIMALS = 30  # enough for every time to round-trip exactly
PAUSE_LABELS = {
    "", "sil", "sp", "pau", "h#", "!sil", "<eps>", "<sil>", "<s>", "</s>", "<p:>", "<p>", "{sl}",
    "#", "_", "-", ".", "...", "…", "*", "|", "||", "‖", "(.)", "(..)", "(...)",
}  # fmt: skip
TURN_GAP_SECONDS = 0.5
UNTRANSCRIBED_GAP_SECONDS = 2.0  # a longer gap between words may hold untranscribed speech
TIMIT_SAMPLE_RATE = 16_000


class Interval(NamedTuple):
    """A labelled time span, in seconds."""

    start: float
    end: float
    label: str

    @property
    def midpoint(self) -> float:
        """The time that assigns the interval to a word and to an utterance."""
        return (self.start + self.end) / 2


class Tier(NamedTuple):
    """One tier of a TextGrid.

    Attributes:
        name: The name in the file.
        intervals: The labelled intervals, in time order. A point tier has None.
        role: One of `TIER_ROLES`, or "" if the tier has none.
        speaker: The speaker in the name, as in `Ann - phones`, or "".
    """

    name: str
    intervals: list[Interval] | None
    role: str = ""
    speaker: str = ""


def validate_tier_names(tier_names: object) -> dict[str, str]:
    """Return `tier_names` as a dict. Raise `UserError` unless it maps roles to tier names."""
    if not isinstance(tier_names, Mapping):
        raise UserError(f"tiers must map roles to tier names, not {tier_names!r}.")
    for role, name in tier_names.items():
        if role not in TIER_ROLES or not (isinstance(name, str) and name.strip()):
            raise UserError(
                f"--tier {role}={name} is invalid. Write ROLE=NAME, with a tier's name and one of"
                f" the roles {', '.join(TIER_ROLES)}."
            )
    return dict(tier_names)


def read_textgrid(path: Path, tier_names: TierNames | None = None) -> list[Tier]:
    """Read a TextGrid in any of Praat's formats, or a TIMIT .phn file, and assign tier roles.

    A role goes to the tiers in `tier_names`, or else to those with a usual name. If that leaves
    no phone tier, it goes to the tiers whose labels look like phones.

    Raises:
        UserError: The file is unreadable, or lacks a tier in `tier_names`. The message is a
            predicate, to follow the file's name.
    """
    if not path.is_file():
        raise UserError("was not found")
    if not path.stat().st_size:
        raise UserError("is empty")
    if path.suffix.lower() == ".phn":
        return _read_timit_tiers(path)
    tier_names = tier_names or {}
    tiers = _assign_usual_roles(_parse_textgrid(path))
    for role, name in tier_names.items():
        tiers = _assign_named_role(tiers, role, name)
    if "utterances" in tier_names or any(tier.role == "phones" for tier in tiers):
        return tiers
    return [
        tier._replace(role="phones") if not tier.role and _has_phone_labels(tier) else tier
        for tier in tiers
    ]


def _parse_textgrid(path: Path) -> list[Tier]:
    try:
        # Praat only warns about UTF-16 without a byte-order mark, and then misreads IPA labels.
        with warnings.catch_warnings(action="error", category=parselmouth.PraatWarning):
            textgrid = parselmouth.read(str(path))
    except (parselmouth.PraatError, parselmouth.PraatWarning) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise UserError(f"is not a TextGrid that Praat can read ({cause})") from None
    if not isinstance(textgrid, parselmouth.TextGrid):
        raise UserError(f"is a {textgrid.class_name}, not a TextGrid")
    tier_count = call(textgrid, "Get number of tiers")
    return [_read_tier(textgrid, number) for number in range(1, tier_count + 1)]


def _read_tier(textgrid: parselmouth.TextGrid, number: int) -> Tier:
    name = call(textgrid, "Get tier name", number)
    if not call(textgrid, "Is interval tier", number):
        return Tier(name, None)
    rows = call(call(textgrid, "Extract one tier", number), "List", "no", LIST_DECIMALS, "no", "no")
    intervals = sorted(
        Interval(float(start), float(end), label.strip())
        for start, label, end in INTERVAL_ROW_PATTERN.findall(rows)
        if label.strip()
    )
    return Tier(name, intervals)


def _read_timit_tiers(phone_path: Path) -> list[Tier]:
    """Read a .phn file and the .wrd file next to it. A line is two sample numbers and a label."""
    word_paths = filter(Path.is_file, map(phone_path.with_suffix, (".wrd", ".WRD")))
    tiers = []
    for role, path in zip(("phones", "words"), [phone_path, *word_paths], strict=False):
        rows = [line.split() for line in read_text(path).splitlines() if line.strip()]
        try:
            intervals = [
                Interval(int(start) / TIMIT_SAMPLE_RATE, int(end) / TIMIT_SAMPLE_RATE, label)
                for start, end, label in rows
            ]
        except ValueError:
            raise UserError(
                f"is not in TIMIT's format: each line of {path.name} needs two sample numbers and"
                " a label"
            ) from None
        tiers.append(Tier(role, sorted(intervals), role))
    return tiers


def _assign_usual_roles(tiers: list[Tier]) -> list[Tier]:
    """Assign roles by name: `phones`, MFA's `Ann - phones`, and variants such as `Ann_phones`."""
    patterns = ROLE_PATTERNS | {"phones": f"{ROLE_PATTERNS['phones']}|{WEBMAUS_PHONE_TIER}"}
    tiers = [_match_role(tier, patterns, r"(?:(.*?)\s+-\s+)?(?:{})") for tier in tiers]
    # With other separators, the qualifier is a speaker only if it has a tier in both roles.
    for template in r"(?:{})[\W_]+(.+)", r"(.+?)[\W_]+(?:{})":
        matches = [_match_role(tier, ROLE_PATTERNS, template) for tier in tiers]
        keys = {(match.speaker, match.role) for match in matches}
        tiers = [
            match if all((match.speaker, role) in keys for role in ROLE_PATTERNS) else tier
            for tier, match in zip(tiers, matches, strict=True)
        ]
    used_roles = {tier.role for tier in tiers}
    patterns = {role: pattern for role, pattern in ROLE_PATTERNS.items() if role not in used_roles}
    return [_match_role(tier, patterns, r"().*[\W_](?:{})") for tier in tiers]


def _match_role(tier: Tier, patterns: Mapping[str, str], template: str) -> Tier:
    """Give a tier without a role the first role whose pattern, in `template`, matches its name."""
    for role, pattern in patterns.items():
        match = regex.fullmatch(template.format(pattern), tier.name.strip(), regex.IGNORECASE)
        if match and not tier.role:
            return tier._replace(role=role, speaker=match[1] or "")
    return tier


def _assign_named_role(tiers: list[Tier], role: str, name: str) -> list[Tier]:
    """Give `role` to the tiers `name` and `<speaker> - name`, and take it from every other."""
    pattern = regex.compile(rf"(?:(.*?)\s+-\s+)?{regex.escape(name.strip())}", regex.IGNORECASE)
    result = []
    for tier in tiers:
        if match := pattern.fullmatch(tier.name.strip()):
            result.append(tier._replace(role=role, speaker=match[1] or ""))
        else:
            result.append(Tier(tier.name, tier.intervals) if tier.role == role else tier)
    if not any(tier.role == role for tier in result):
        raise UserError(f"has no tier {name!r}; its tiers are {format_tier_names(tiers)}")
    return result


def _has_phone_labels(tier: Tier) -> bool:
    """Return whether the intervals of `tier` are as short as phones, and labelled like them."""
    intervals = [
        interval
        for interval in remove_pauses(tier.intervals or [])
        if PHONE_LABEL_PATTERN.fullmatch(interval.label) or get_spoken_words(interval.label)
    ]
    labels = [interval.label for interval in intervals]
    phone_count = sum(bool(PHONE_LABEL_PATTERN.fullmatch(label)) for label in labels)
    return (
        len(labels) > 1
        and not all(label in PROSODIC_LABELS or label.isdigit() for label in labels)
        and phone_count >= MIN_PHONE_LABEL_FRACTION * len(labels)
        and median(end - start for start, end, _ in intervals) <= MAX_MEDIAN_PHONE_SECONDS
    )


def format_tier_names(tiers: list[Tier]) -> str:
    """Return the quoted names of `tiers`, separated by commas."""
    return ", ".join(repr(tier.name) for tier in tiers)


def remove_pauses(intervals: list[Interval]) -> list[Interval]:
    """Return the intervals whose label is not in `PAUSE_LABELS`."""
    return [interval for interval in intervals if interval.label.casefold() not in PAUSE_LABELS]


def read_tiers_or_empty(
    path: Path, tier_names: TierNames | None = None
) -> dict[str, list[Interval]]:
    """Return the interval tiers by name, or {} for an invalid file, which alignment reports.

    A tier with a role is named `[<speaker> - ]<role>`. Whitespace in labels is collapsed. A
    repeated name gets the suffix `_2`, `_3` and so on.
    """
    try:
        tiers = read_textgrid(path, tier_names)
    except UserError:
        return {}
    if any(tier.role == "utterances" for tier in tiers):
        tiers = [tier for tier in tiers if tier.role in ("utterances", "phones")]
    names, tiers_by_name = [], {}
    for tier in tiers:
        name = " - ".join(filter(None, [tier.speaker, tier.role])) or tier.name
        if tier.role == "utterances":
            name = tier.speaker or name
        names.append(name)
        is_superseded = not tier.role and _get_role(name) in ROLE_PATTERNS
        if not is_superseded and (tier.intervals is not None or tier.role == "phones"):
            key = f"{name}_{names.count(name)}" if name in tiers_by_name else name
            tiers_by_name[key] = [
                Interval(start, end, " ".join(label.split()))
                for start, end, label in tier.intervals or []
            ]
    return tiers_by_name


def _get_role(name: str) -> str:
    """Return the role in a key of `read_tiers_or_empty`, or the key if it has none."""
    return name.rpartition(" - ")[2]


def has_phone_tier(tiers: dict[str, list[Interval]]) -> bool:
    """Return whether `tiers` are an alignment, rather than a transcript."""
    return "phones" in map(_get_role, tiers)


def find_speaker_turns(tiers: dict[str, list[Interval]]) -> dict[str, list[Interval]]:
    """Return each speaker's turns, from tiers that are named like `Ann - words`.

    Words that are less than `TURN_GAP_SECONDS` apart belong to one turn.
    """
    return {
        name.rpartition(" - ")[0]: _merge_words(words, TURN_GAP_SECONDS)
        for name, words in tiers.items()
        if name.endswith(" - words")
    }


def find_utterances(tiers: dict[str, list[Interval]]) -> dict[str, list[Interval]]:
    """Return the utterances of a TextGrid without phones, by speaker or tier name.

    If there are word tiers, only they are read, and their times are kept.
    """
    if "words" not in map(_get_role, tiers):
        return {name: remove_pauses(intervals) for name, intervals in tiers.items()}
    if turns := find_speaker_turns(tiers):
        return turns
    words = remove_pauses(tiers["words"])
    has_sentences = 2 * sum(" " in word.label for word in words) > len(words)
    return {
        "utterances": words if has_sentences else _merge_words(words, UNTRANSCRIBED_GAP_SECONDS)
    }


def find_unused_tiers(tiers: dict[str, list[Interval]], used_names: list[str]) -> list[str]:
    """Return the labelled `tiers` that are not the source of the utterances in `used_names`."""
    return [
        name
        for name, intervals in tiers.items()
        if intervals and name not in used_names and not (used_names and _get_role(name) == "words")
    ]


def warn_unused_tiers(names: Collection[str]) -> None:
    """Log the `names` of the tiers that were not read, if there are any."""
    if names:
        logger.warning(
            "These TextGrid tiers are not read. To use one, pass --tier ROLE=NAME, with one of the"
            " roles %s:\n%s",
            ", ".join(TIER_ROLES),
            format_error_list([repr(name) for name in sorted(names)]),
        )


def _merge_words(words: list[Interval], max_gap_seconds: float) -> list[Interval]:
    """Merge consecutive `words` that are less than `max_gap_seconds` apart."""
    merged: list[Interval] = []
    for word in remove_pauses(words):
        if merged and word.start - merged[-1].end < max_gap_seconds:
            merged[-1] = Interval(merged[-1].start, word.end, f"{merged[-1].label} {word.label}")
        else:
            merged.append(word)
    return merged


def extract_transcript(tiers: dict[str, list[Interval]]) -> str:
    """Return the text of the first word tier, without its pauses."""
    words = next((tier for name, tier in tiers.items() if _get_role(name) == "words"), [])
    return " ".join(word.label for word in remove_pauses(words))
