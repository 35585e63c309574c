"""Plain-language names of corpora and speaker groups, as Markdown."""

from collections.abc import Iterable

from phonoprobe.report.markdown import escape_markdown, format_truncated_list

MAX_LISTED_GROUPS = 6
CORPUS_NAMES = {
    "speech-accent-archive": "the Speech Accent Archive",
    "control": "the control corpus",
}
GROUP_NAMES = {
    ("gender", "female"): "women",
    ("gender", "male"): "men",
    ("age", "child"): "children",
    ("age", "adult"): "adults",
    ("age", "older"): "older speakers",
    ("first_language", "english"): "native speakers",
    ("dialect", "native"): "native speakers",
}


def name_corpus(corpus: str) -> str:
    """Return the name of `corpus` in a sentence."""
    return CORPUS_NAMES.get(corpus, escape_markdown(corpus))


def name_speakers(groups: Iterable[str] | str, variable: str) -> str:
    """Name `groups` of `variable`, as in "children" or "Arabic and Korean speakers"."""
    groups = [groups] if isinstance(groups, str) else list(dict.fromkeys(groups))
    if all((variable, group) in GROUP_NAMES for group in groups):
        return format_truncated_list([GROUP_NAMES[variable, g] for g in groups], MAX_LISTED_GROUPS)
    is_language = variable == "first_language"
    labels = [
        escape_markdown(group.title()) if is_language else f"*{escape_markdown(group)}*"
        for group in groups
    ]
    return f"{format_truncated_list(labels, MAX_LISTED_GROUPS)} speakers"
