"""Detect the phone set of an alignment, and normalize its labels."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Literal

from phonoprobe.io.textgrid import PAUSE_LABELS
from phonoprobe.text import EVENT_PATTERN

PhoneSet = Literal["ARPAbet", "IPA"]

# Labels for pauses, and for unidentified speech or noise. Neither is a probe target.
SILENCE_LABELS = PAUSE_LABELS | {"epi", "pause", "silence"}
UNKNOWN_LABEL_PATTERN = re.compile(
    rf"spn|nsn|ns|err|unk|unknown|oov|iver|xxx+|\?\?+|.*(?:{EVENT_PATTERN}).*"
    r"|<.+>|\[.+\]|\{.+\}|\(.+\)|\+.+\+|\*.+\*",
    re.IGNORECASE,
)
# TIMIT's closures and flap are ARPAbet, but have no counterpart among the CMU phones.
OMITTED_ARPABET_LABELS = {"BCL", "DCL", "GCL", "PCL", "TCL", "KCL", "DX"}
# Kaldi's word-position suffix, as in AH0_B, and the brackets or slashes around a phone, as in [ə].
DECORATED_LABEL_PATTERN = re.compile(r"([A-Z]+\d?|sil|spn)_[BIES]|\[(\w[^A-Za-z]*)\]|/(.+)/")
CMU_PHONES = {
    "AA", "AE", "AH", "AO", "AW", "AY", "B", "CH", "D", "DH", "EH", "ER", "EY", "F", "G", "HH",
    "IH", "IY", "JH", "K", "L", "M", "N", "NG", "OW", "OY", "P", "R", "S", "SH", "T", "TH", "UH",
    "UW", "V", "W", "Y", "Z", "ZH",
}  # fmt: skip
ARPABET_TO_CMU = {phone: phone for phone in CMU_PHONES} | {
    "AX": "AH", "AXR": "ER", "IX": "IH", "UX": "UW", "EL": "L", "EM": "M", "EN": "N", "NX": "N",
    "ENG": "NG", "HV": "HH", "WH": "W", "AX-H": "AH",
}  # fmt: skip
AMBIGUOUS_LABEL_PATTERN = re.compile(r".|aw|ow")  # valid in both phone sets


@cache
def get_canonical_phone(label: str) -> str:
    """Return `label` or, for L2-ARCTIC's `canonical,perceived,error`, the canonical phone.

    Return "" for silence, for an insertion (which has no canonical phone) and for a deletion
    (whose interval covers silence).
    """
    canonical, *annotations = "".join(unicodedata.normalize("NFC", label).split()).split(",")
    if match := DECORATED_LABEL_PATTERN.fullmatch(canonical):
        canonical = "".join(match.groups(""))
    is_deletion = len(annotations) == 2 and annotations[1].casefold() == "d"
    return "" if is_deletion or canonical.casefold() in SILENCE_LABELS else canonical


@cache
def is_unknown_label(label: str) -> bool:
    """Return whether `label` marks noise or unidentified speech, as `spn` and `{LG}` do."""
    return UNKNOWN_LABEL_PATTERN.fullmatch(get_canonical_phone(label)) is not None


def _convert_to_cmu(label: str) -> str | None:
    return ARPABET_TO_CMU.get(label.upper().rstrip("012"))


def detect_phone_set(labels: Iterable[str]) -> PhoneSet | None:
    """Return the phone set of most unambiguous `labels`, or None on a tie, as for `n ow`.

    Any notation other than ARPAbet counts as IPA, because its labels are also kept unchanged.
    """
    arpabet_margin = 0
    for label in map(get_canonical_phone, labels):
        if not label or is_unknown_label(label) or label == "q":  # TIMIT's glottal stop, or IPA
            continue
        if not (_convert_to_cmu(label) or label.upper() in OMITTED_ARPABET_LABELS):
            arpabet_margin -= 1
        elif not AMBIGUOUS_LABEL_PATTERN.fullmatch(label):
            arpabet_margin += 1
    return None if arpabet_margin == 0 else "ARPAbet" if arpabet_margin > 0 else "IPA"


@cache
def normalize_phone_label(label: str, phone_set: PhoneSet) -> str | None:
    """Return one of the 39 CMU phones, or the IPA label unchanged, or None if it is no phone."""
    label = get_canonical_phone(label)
    if not label or is_unknown_label(label) or label.upper() in OMITTED_ARPABET_LABELS:
        return None
    return _convert_to_cmu(label) if phone_set == "ARPAbet" else label
