"""The words and phoneme confusions that contribute most to each group's gap."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby, zip_longest

import pandas as pd
from rapidfuzz.distance import Levenshtein

from phonoprobe.alignment.pronunciations import read_dictionary
from phonoprobe.studies.recognition.error_counts import EDIT_TYPES
from phonoprobe.text import SPOKEN_FORMS

LISTED_SOURCE_COUNT = 10
# A word is published only if this many speakers share the error, as a rarer one can identify them.
MIN_SOURCE_SPEAKERS = 3
MIN_EXAMPLE_SPEAKERS = 2
MAX_CONFUSION_WORDS = 3
MAX_PHONE_DISTANCE = 0.5  # between more distant word sequences, the phone alignment is arbitrary
EDIT_COLUMNS = ["speaker", "error_type", "word", "recognized_word", "weight"]
PHONE_KEYS = ["error_type", "phone", "recognized_phone"]
SOURCE_COLUMNS = ["speakers", "rate", "reference_rate", "contribution"]

# error type, phone, recognized phone, word, recognized word
PhoneEdit = tuple[str, str, str, str, str]


def list_edits(counts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row per word edit and a row per phone edit of `counts`, from `count_errors`.

    `weight` is in word errors: a run of adjacent word errors is divided among its phone edits.
    An insertion has the inserted word in `word`.
    """
    word_rows, phone_rows = [], []
    table = counts.loc[counts.errors > 0, ["speaker", "transcript", "hypothesis"]]
    for speaker, transcript, hypothesis in table.to_numpy().tolist():
        reference, recognized = transcript.split(), hypothesis.split()
        opcodes = Levenshtein.opcodes(reference, recognized).as_list()
        for is_match, run in groupby(opcodes, lambda opcode: opcode[0] == "equal"):
            if is_match:
                continue
            pairs = [
                (EDIT_TYPES[tag], *pair)
                for tag, start, end, first, last in run
                for pair in zip_longest(reference[start:end], recognized[first:last], fillvalue="")
            ]
            word_rows += [(speaker, t, a or b, b if a else "", 1.0) for t, a, b in pairs]
            if len(pairs) <= MAX_CONFUSION_WORDS:
                _, words, recognized_words = zip(*pairs, strict=True)
                edits = align_pronunciations(words, recognized_words)
                phone_rows += [(speaker, *edit, len(pairs) / len(edits)) for edit in edits]
    phone_columns = ["speaker", *PHONE_KEYS, *EDIT_COLUMNS[2:]]
    return (
        pd.DataFrame(word_rows, columns=EDIT_COLUMNS).astype({"weight": float}),
        pd.DataFrame(phone_rows, columns=phone_columns).astype({"weight": float}),
    )


@lru_cache(maxsize=2**16)
def align_pronunciations(words: Sequence[str], recognized_words: Sequence[str]) -> list[PhoneEdit]:
    """Return the phone edits between two word sequences, or none if they do not sound similar."""
    dictionary = _read_dictionary()
    if not all(word in dictionary for word in (*words, *recognized_words) if word):
        return []
    source, target = (
        [(phone, word) for word in sequence if word for phone in dictionary[word].split()]
        for sequence in (words, recognized_words)
    )
    operations = Levenshtein.editops([p for p, _ in source], [p for p, _ in target])
    if len(operations) > MAX_PHONE_DISTANCE * max(len(source), len(target)):
        return []
    edits = []
    for operation in operations:
        tag, source_index, target_index = operation.tag, operation.src_pos, operation.dest_pos
        phone, word = source[min(source_index, len(source) - 1)]
        recognized_phone, recognized_word = target[min(target_index, len(target) - 1)]
        phones = ("" if tag == "insert" else phone, "" if tag == "delete" else recognized_phone)
        edits.append((EDIT_TYPES[tag], *phones, word, recognized_word))
    return edits


def build_source_table(
    edits: pd.DataFrame, keys: list[str], speaker_rates: pd.DataFrame, members: pd.DataFrame
) -> pd.DataFrame:
    """Return the combinations of `keys` in `edits` that add most to each group's gap.

    `rate` is their part of the group's word error rate, and `contribution` that minus the
    reference group's. Over all words, the contributions sum to `wer_difference`. `word` and
    `recognized_word`, unless in `keys`, are the most frequent example.
    """
    example_keys = [key for key in ("word", "recognized_word") if key not in keys]
    edits = edits.assign(rate=edits.weight / edits.speaker.map(speaker_rates.words).astype(float))
    rows = []
    for variable, group, rates, group_edits in _iter_group_rates(edits, keys, members):
        rates = rates[(rates.speakers >= MIN_SOURCE_SPEAKERS) & (rates.contribution > 1e-12)]
        # Rounding makes the order of ties independent of floating-point error.
        order = rates.contribution.round(12).sort_values(ascending=False, kind="stable")
        listed = rates.loc[order.index[:LISTED_SOURCE_COUNT]].reset_index()
        examples = group_edits.merge(listed[keys]).groupby([*keys, *example_keys]).speaker.nunique()
        examples = examples[examples >= MIN_EXAMPLE_SPEAKERS]
        examples = examples.sort_values(ascending=False, kind="stable").index.to_frame(index=False)
        listed = listed.merge(examples.drop_duplicates(keys), how="left", on=keys)
        rows += listed.assign(variable=variable, group=group).to_dict("records")
    table = pd.DataFrame(rows, columns=["variable", "group", *keys, *example_keys, *SOURCE_COLUMNS])
    return table.fillna(dict.fromkeys(example_keys, ""))


def _iter_group_rates(
    edits: pd.DataFrame, keys: list[str], members: pd.DataFrame
) -> Iterator[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
    """Yield each non-reference group, its `SOURCE_COLUMNS` by `keys`, and its rows of `edits`."""
    for variable, speakers in members[members.reason == ""].groupby("variable", sort=False):
        reference_rates = None
        for group, rows in speakers.groupby("group", sort=False):  # the reference group is first
            group_edits = edits[edits.speaker.isin(rows.speaker)]
            rates = group_edits.groupby(keys).agg(
                speakers=("speaker", "nunique"), rate=("rate", "sum")
            )
            rates["rate"] /= len(rows)
            if reference_rates is None:
                reference_rates = rates.rate
                continue
            rates["reference_rate"] = reference_rates.reindex(rates.index, fill_value=0.0)
            rates["contribution"] = rates.rate - rates.reference_rate
            yield variable, group, rates, group_edits


@cache
def _read_dictionary() -> dict[str, str]:
    """Return each word's first pronunciation in the CMU dictionary that PocketSphinx includes."""
    dictionary = read_dictionary()
    numbers = {n: " ".join(dictionary[word] for word in words) for n, words in SPOKEN_FORMS.items()}
    return dictionary | numbers
