import pytest

from phonoprobe.report.style import (
    add_legend,
    assign_distinct_styles,
    assign_line_styles,
    create_panels,
    measure_text_width,
    save_figure,
    wrap_label,
)


def test_assign_distinct_styles_separates_names_in_each_set():
    name_sets = [["english", "arabic"], ["adult", "child"], ["child", "arabic", "korean"]]
    styles = assign_distinct_styles(name_sets)
    for names in name_sets:
        assert len({styles[name]["color"] for name in names}) == len(names)


def test_savefig_keeps_text_but_save_figure_writes_outlines(tmp_path):
    figure, grid = create_panels(1, 1, 1)
    grid[0, 0].set_title("$5-$10")
    figure.savefig(tmp_path / "editable.svg")
    save_figure(figure, tmp_path / "outlines.svg")
    assert ">$5-$10</text>" in (tmp_path / "editable.svg").read_text()
    assert "<text" not in (tmp_path / "outlines.svg").read_text()


@pytest.mark.filterwarnings("error")  # Matplotlib warns about a missing glyph
def test_save_figure_has_chinese_and_devanagari_glyphs(tmp_path):
    figure, grid = create_panels(1, 1, 1)
    grid[0, 0].set_title("普通话 हिन्दी")
    save_figure(figure, tmp_path / "labels.svg")
    assert "LastResort" not in (tmp_path / "labels.svg").read_text()


@pytest.mark.parametrize("prefix", ["x" * 199, "word " * 40, "话" * 199, "हिन्दी" * 33])
@pytest.mark.parametrize("max_lines", [1, 3])
def test_wrap_label_bounds_long_labels_and_keeps_them_distinct(prefix, max_lines):
    first, second = (wrap_label(prefix + suffix, 20, max_lines).split("\n") for suffix in "ab")
    assert first != second
    assert len(first) == max_lines
    assert max(map(measure_text_width, first)) <= 20


def test_wrap_label_breaks_at_spaces_and_hyphens():
    assert wrap_label("older against wav2vec2-base", 13) == "older against\nwav2vec2-base"
    assert wrap_label("wav2vec2-base-960h", 13) == "wav2vec2-\nbase-960h"


def test_add_legend_fits_long_labels_in_figure():
    figure, _ = create_panels(1, 1, 1)
    add_legend(figure, assign_line_styles(["W" * 200, "话" * 200, "english"]))
    assert figure.legends[0].get_window_extent().width < figure.bbox.width
