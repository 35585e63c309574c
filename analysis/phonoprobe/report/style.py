"""The Matplotlib style, colors and layout helpers that all figures share."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from importlib.resources import files
from itertools import accumulate, count
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import regex
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from phonoprobe.io.tables import read_csv

FIGURE_WIDTH = 6.7  # inches: the text width of the PDF
LEGEND_WIDTH = 105  # characters
MAX_LEGEND_LABEL_WIDTH = 44
MAX_LABEL_LINES = 3
MAX_ENCODERS_WITH_BANDS = 3  # more confidence bands in one panel hide the lines
GREY = "#777777"
# Based on Okabe and Ito's palette, which is distinguishable under common color vision deficiencies.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
LINE_PATTERNS = ("-", "--", ":", "-.")
ARCHITECTURE_COLORS = {"transformer": PALETTE[0], "conformer": PALETTE[1]}
# Family -> file, for the scripts that the default fonts of Matplotlib and Typst lack.
FALLBACK_FONTS = {
    "Noto Sans CJK JP": Path(str(files("noto_cjk_sans_jp_regular")), "NotoSansCJKjp-Regular.otf"),
    "Noto Sans Devanagari": Path(
        str(files("fontpkg_noto_sans_devanagari")), "files", "NotoSansDevanagari[wdth,wght].ttf"
    ),
}

for font_path in FALLBACK_FONTS.values():
    font_manager.fontManager.addfont(font_path)
matplotlib.rcParams.update({
    "font.family": ["sans-serif", *FALLBACK_FONTS],
    "axes.labelsize": 8, "axes.linewidth": 0.6, "axes.spines.right": False,
    "axes.spines.top": False, "axes.titlesize": 8, "figure.labelsize": 8, "font.size": 8,
    "legend.fontsize": 7.5, "legend.frameon": False, "lines.linewidth": 1.2,
    "savefig.dpi": 200, "svg.hashsalt": "phonoprobe", "xtick.labelsize": 7, "ytick.labelsize": 7,
    "axes.titley": 1,  # a fixed position avoids measuring every tick label
    "text.parse_math": False,  # a group label may contain dollar signs, as in "$5-$10"
    "svg.fonttype": "none", "pdf.fonttype": 42,  # text in saved figures stays editable
})  # fmt: skip

Styles = Mapping[str, dict[str, Any]]  # label -> keyword arguments of `Line2D`


def _get_line_style(index: int) -> dict[str, Any]:
    cycle, color_index = divmod(index, len(PALETTE))
    return {"color": PALETTE[color_index], "linestyle": LINE_PATTERNS[cycle % len(LINE_PATTERNS)]}


def assign_line_styles(names: Iterable[str]) -> Styles:
    """Assign colors to `names` in order, changing the dash pattern each time `PALETTE` repeats."""
    return {name: _get_line_style(index) for index, name in enumerate(dict.fromkeys(names))}


def assign_distinct_styles(name_sets: Iterable[Collection[str]]) -> Styles:
    """Assign one style per name by greedy coloring, so that names in the same set differ."""
    cliques = [dict.fromkeys(names) for names in name_sets]
    indices: dict[str, int] = {}
    for name in dict.fromkeys(name for clique in cliques for name in clique):
        used = {indices.get(other) for clique in cliques if name in clique for other in clique}
        indices[name] = next(index for index in count() if index not in used)
    return {name: _get_line_style(index) for name, index in indices.items()}


def _read_optional_table(path: Path, *columns: str) -> pd.DataFrame:
    """Read `path`, or return an empty table with `columns` if its study was not run."""
    return read_csv(path) if path.is_file() else pd.DataFrame(columns=columns)


def read_group_styles(results_directory: Path) -> Styles:
    """Return a style per group label, the same for every corpus and study."""
    columns = ("corpus", "variable", "group", "best_layer")
    summary = _read_optional_table(results_directory / "summary.csv", *columns)
    compared = summary[summary.best_layer.notna()].groupby(["corpus", "variable"], sort=False)
    tsne = _read_optional_table(results_directory / "fingerprint" / "tsne.csv", "group")
    name_sets = [rows.group for _, rows in compared]
    return assign_distinct_styles([*name_sets, tsne.group.value_counts().index])


def read_encoder_styles(results_directory: Path) -> Styles:
    """Return a style per full encoder name, the same for every study."""
    paths = (results_directory / "summary.csv", results_directory / "fingerprint" / "encoders.csv")
    inputs = _read_optional_table(results_directory / "inputs" / "encoders.csv", "encoder")
    ranks = {name: rank for rank, name in enumerate(inputs.encoder)}  # variants come last
    styles = assign_distinct_styles(
        sorted(
            _read_optional_table(path, "encoder").encoder, key=lambda n: ranks.get(n, len(ranks))
        )
        for path in paths
    )
    if results_directory.name == "audit":  # its few systems stay distinct in grayscale
        for index, style in enumerate(styles.values()):
            pattern_index = index + index // len(PALETTE)
            style["linestyle"] = LINE_PATTERNS[pattern_index % len(LINE_PATTERNS)]
    return styles


def create_panels(
    row_count: int, column_count: int, row_height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a page-wide figure and its 2-D array of axes. `options` go to `Figure.subplots`."""
    figure = Figure((FIGURE_WIDTH, row_count * row_height + 0.7), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def add_legend(figure: Figure, styles: Styles) -> None:
    """Add one legend above all panels, and increase the figure's height to fit it."""
    handles = [Line2D([], [], **style) for style in styles.values()]
    labels = [wrap_label(name, MAX_LEGEND_LABEL_WIDTH, max_lines=1) for name in styles]
    lengths = [measure_text_width(label) + 8 for label in labels]
    column_count = max(
        n
        for n in range(1, len(styles) + 1)
        if n == 1 or sum(column.max() for column in np.array_split(lengths, n)) <= LEGEND_WIDTH
    )
    figure.set_figheight(figure.get_figheight() + 0.16 * ((len(styles) - 1) // column_count))
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)


def shorten_model_name(model: str) -> str:
    """Remove the publisher or parent directory from a model's name."""
    return Path(model).name


def get_short_names(encoders: Iterable[str]) -> dict[str, str]:
    """Map each encoder to its short name, or to its full name if short names collide."""
    names = {encoder: shorten_model_name(encoder) for encoder in encoders}
    counts = Counter(names.values())
    return {encoder: name if counts[name] == 1 else encoder for encoder, name in names.items()}


def measure_text_width(text: str) -> int:
    """Return the width of `text` in Latin characters: 2 for a wide character, 0 for an accent."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) != "Mn"
    )


def _count_fitting_clusters(clusters: list[str], width: int) -> int:
    return sum(total <= width for total in accumulate(map(measure_text_width, clusters)))


def wrap_label(label: str, width: int, max_lines: int = MAX_LABEL_LINES) -> str:
    """Wrap `label` to at most `max_lines` lines of `width`, without splitting a grapheme cluster.

    A longer label keeps its start and its end, so labels with a common prefix remain distinct.
    """
    lines: list[str] = []
    clusters = regex.findall(r"\X", " ".join(label.split()))
    while len(lines) < max_lines - 1 and measure_text_width("".join(clusters)) > width:
        end = max(_count_fitting_clusters(clusters, width), 1)
        breaks = [
            i for i in range(1, end + 1) if clusters[i - 1] == "-" or clusters[i:][:1] == [" "]
        ]
        end = max(breaks, default=end)
        lines.append("".join(clusters[:end]).strip())
        clusters = regex.findall(r"\X", "".join(clusters[end:]).strip())
    if measure_text_width("".join(clusters)) > width:
        head_width = 0 if lines else width // 2
        head_count = _count_fitting_clusters(clusters, head_width)
        tail_count = _count_fitting_clusters(clusters[::-1], width - head_width - 1)
        clusters = [*clusters[:head_count], "…", *clusters[len(clusters) - tail_count :]]
    return "\n".join([*lines, "".join(clusters)])


def save_figure(figure: Figure, path: Path) -> None:
    """Write a byte-reproducible SVG. Text becomes outlines, so the report needs no fonts."""
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)  # otherwise `savefig` draws the figure twice
    with matplotlib.rc_context({"svg.fonttype": "path"}):
        figure.savefig(path, metadata={"Date": None})
