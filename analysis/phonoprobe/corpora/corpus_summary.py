"""Summary statistics of a corpus, for `phonoprobe inspect`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.labels import RelabelRule, relabel_speakers
from phonoprobe.corpora.manifest import Manifest

MAX_LISTED_GROUPS = 12


def get_default_label_rules(layout: str) -> dict[str, RelabelRule]:
    """Return `corpora.<layout>.labels` of the packaged params.yaml, or `corpora.own.labels`."""
    section = layout if layout in read_default_params("corpora", dict) else "own"
    return read_default_params(f"corpora.{section}.labels", dict[str, RelabelRule])


def summarize_corpus(manifest: Manifest, labels: Mapping[str, RelabelRule]) -> dict[str, Any]:
    """Count the usable utterances, and their speakers per group after applying `labels`."""
    rows, speakers = manifest.utterances, manifest.speakers
    speakers = relabel_speakers(speakers[speakers.speaker.isin(rows.speaker)], labels)
    return {
        "utterances": len(rows),
        "speakers": len(speakers),
        "hours": round(float((rows.end - rows.start).sum()) / 3600, 6),
        "aligned": int((rows.textgrid != "").sum()),
        "untranscribed": int(((rows.text == "") & (rows.textgrid == "")).sum()),
        "sample_rates": _count_values(rows.rate),
        "groups": {name: _count_values(speakers[name]) for name in speakers if name != "speaker"},
    }


def format_corpus_summary(summary: Mapping[str, Any]) -> str:
    """Format the result of `summarize_corpus`, with an added `layout` key, as plain text."""
    hours = summary["hours"]
    fields = {
        "Layout": summary["layout"],
        "Utterances": f"{summary['utterances']:,} ({summary['aligned']:,} with a TextGrid,"
        f" {summary['untranscribed']:,} to be transcribed)",
        "Speakers": f"{summary['speakers']:,}",
        "Speech": f"{hours:,.2f} hours" if hours >= 0.1 else f"{hours * 3600:.0f} seconds",
        "Rates": ", ".join(f"{int(rate) / 1000:g} kHz" for rate in summary["sample_rates"]),
    }
    lines = [f"{name:<12}{value}" for name, value in fields.items()]
    lines.append("\nSpeakers by group" if summary["groups"] else "\nThe speakers have no labels.")
    for variable, counts in summary["groups"].items():
        entries = [f"{group} ({count:,})" for group, count in counts.items()][:MAX_LISTED_GROUPS]
        if len(counts) > MAX_LISTED_GROUPS:
            entries.append(f"{len(counts) - MAX_LISTED_GROUPS:,} more groups")
        if unlabeled_count := summary["speakers"] - sum(counts.values()):
            entries.append(f"{unlabeled_count:,} not stated")
        lines.append(f"  {variable}: {', '.join(entries)}")
    return "\n".join(lines)


def _count_values(values: pd.Series) -> dict[str, int]:
    """Count each value, sorted by descending count and then by value."""
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return {str(value): int(count) for value, count in counts.items()}
