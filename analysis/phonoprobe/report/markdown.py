"""Markdown formatting, and `ReportSection`, which collects a section's blocks and figures."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure

MISSING = "–"
NUMERIC_CELL_PATTERN = re.compile(rf"[-+−<↑↓]?[\d.,]+%?( (to|of|[^A-Za-z])*)?|{MISSING}|")
MAX_UNWRAPPED_CELL_LENGTH, TABLE_WIDTH = 40, 135  # characters
TABLE_LINK_PATTERN = re.compile(r"\]\(table:([^)]+)\)")  # `write_sections` resolves these links
MAX_WORD_LENGTH = 24  # paper/style.typ lets a longer word break anywhere


def escape_markdown(value: object) -> str:
    """Escape `value` so that Markdown renders it literally. Required for user-supplied text."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(value).split()))


def format_number(value: float, spec: str = ".3f") -> str:
    """Format `value` with a Unicode minus sign and no negative zero. NaN gives `MISSING`."""
    if spec.endswith(("f", "%")):
        spec = re.sub(r"^\+?", r"\g<0>z", spec)
    return MISSING if pd.isna(value) else format(value, spec).replace("-", "−")


def format_interval(value: float, low: float, high: float, spec: str = ".3f") -> str:
    """Format an estimate as "value (low, high)", or as "value" if `low` is NaN."""
    bounds = "" if pd.isna(low) else f" ({format_number(low, spec)}, {format_number(high, spec)})"
    return format_number(value, spec) + bounds


def format_estimate(row: pd.Series, name: str, spec: str = "+.3f", scale: float = 1) -> str:
    """Format the columns `name`, `<name>_low` and `<name>_high` of `row`, times `scale`."""
    value, low, high = scale * row.reindex([name, f"{name}_low", f"{name}_high"]).astype(float)
    return format_interval(value, low, high, spec)


def format_column_name(column: str) -> str:
    """Replace the underscores in `column` with spaces."""
    return column.replace("_", " ")


def capitalize_first_letter(name: str) -> str:
    """Convert the first character of `name` to upper case, leaving the others unchanged."""
    return name[:1].upper() + name[1:]


def join_with_and(items: Iterable[str]) -> str:
    """Join `items` as "a, b and c"."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last


def format_truncated_list(items: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` items and the count of the others, as in "a, b and 3 more"."""
    remainder = [f"{len(items) - max_count} more"] if len(items) > max_count else []
    return join_with_and([*items[:max_count], *remainder])


def pluralize_count(count: int, noun: str, plural: str = "") -> str:
    """Format `count` with its noun, as in "1 encoder" and "6 encoders"."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def paginate_items(items: Sequence[str], max_count: int) -> list[list[str]]:
    """Split `items` into the fewest pages of at most `max_count`, of nearly equal length."""
    page_count = math.ceil(len(items) / max_count)
    starts = [page * len(items) // page_count for page in range(page_count)]
    return [list(items[start:end]) for start, end in pairwise([*starts, len(items)])]


def _compute_column_widths(table: pd.DataFrame, is_numeric: pd.Series) -> pd.Series:
    """Fit each column's longest word, then widen numeric columns before text columns."""
    word_lengths = table.apply(
        lambda cells: max(map(len, re.split(r"[ -]", f"{cells.name} {' '.join(cells)}")))
    )
    widths = 3 + word_lengths.clip(upper=MAX_WORD_LENGTH)
    lengths = table.map(len)
    # A column of long cells wraps, so its upper quartile replaces its maximum.
    targets = lengths.max().mask(lengths.max() > MAX_UNWRAPPED_CELL_LENGTH, lengths.quantile(0.75))
    deficits = (targets + 1 - widths).clip(1, TABLE_WIDTH)
    for extra in (deficits * is_numeric, deficits * ~is_numeric):
        widths = widths + extra * min(max(TABLE_WIDTH - widths.sum(), 0) / max(extra.sum(), 1), 1)
    return widths


@dataclass(frozen=True)
class Finding:
    """A one-sentence `headline` and its `evidence`, both in Markdown."""

    headline: str
    evidence: str

    @classmethod
    def parse(cls, markdown: str) -> Self:
        """Take the headline from the first paragraph of `markdown`, and capitalize it."""
        headline, _, evidence = markdown.partition("\n\n")
        return cls(capitalize_first_letter(headline), " ".join(evidence.split()))

    def __str__(self) -> str:
        return f"**{self.headline}** {self.evidence}"


@dataclass
class ReportSection:
    """A generated section: Markdown `blocks`, and a plotting function per figure name.

    Captions and paragraphs are Markdown. Headings and table cells are plain text and get escaped.
    """

    name: str
    blocks: list[str] = field(default_factory=list)
    figures: dict[str, Callable[[], Figure]] = field(default_factory=dict)

    def add_heading(self, title: str, level: int = 2) -> None:
        """Append a heading with a unique identifier."""
        identifier = f"{self.name}-{len(self.blocks)}"
        self.blocks.append(f"{'#' * level} {escape_markdown(title)} {{#{identifier}}}")

    def add_paragraph(self, markdown: str) -> None:
        """Append one block per paragraph of `markdown`, which may be empty."""
        self.blocks += filter(None, markdown.split("\n\n"))

    def add_bullets(self, items: Iterable[str]) -> None:
        """Append a bulleted list of the nonempty `items`."""
        self.add_paragraph("\n".join(f"- {item}" for item in items if item))

    def add_figure(self, name: str, plot: Callable[[], Figure], caption: str) -> None:
        """Append the figure that `plot` returns. `plot` must be picklable, and read no file."""
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:100]
        if stem in self.figures:
            stem += f"-{len(self.figures)}"
        self.figures[stem] = plot
        self.blocks.append(f"![{caption}](_generated/figures/{stem}.svg){{#fig-{stem} width=100%}}")

    def add_table(self, rows: Iterable[Mapping[str, object]], caption: str, *sources: str) -> None:
        """Append a table whose header is the keys of `rows`. Numbers must already be formatted.

        The caption links to `sources`: CSV files in the results directory, without their suffix.
        """
        links = (f"[{escape_markdown(name)}.csv](table:{quote(name)}.csv)" for name in sources)
        caption += f" Data: {', '.join(links)}." if sources else ""
        table = pd.DataFrame(list(rows), dtype=object).fillna(MISSING).astype(str)
        is_numeric = table.apply(lambda cells: cells.str.fullmatch(NUMERIC_CELL_PATTERN).all())
        separators = []
        for header, width in _compute_column_widths(table, is_numeric).items():
            dashes = "-" * round(10 * width)  # Pandoc reads long separators as relative widths
            separators.append(f"{dashes}:" if is_numeric[header] else f":{dashes}")
        cells = table.map(escape_markdown).to_numpy()
        lines = [map(escape_markdown, table.columns), separators, *cells]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        self.blocks.append(f"::: {{#tbl-{self.name}-{len(self.blocks)}}}\n{body}\n\n{caption}\n:::")
