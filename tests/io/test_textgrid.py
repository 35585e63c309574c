from praatio import textgrid

from phonoprobe.io.textgrid import read_textgrid, read_tiers_or_empty


def test_read_tiers_keeps_exact_times_and_renames_duplicates(tmp_path):
    grid, path = textgrid.Textgrid(), tmp_path / "a.TextGrid"
    grid.addTier(textgrid.IntervalTier("utt", [(1 / 300, 2 / 3, 'a  "b"\nc')], 0, 1))
    grid.addTier(textgrid.PointTier("tones", [(0.5, "H")], 0, 1))
    grid.addTier(textgrid.IntervalTier("second", [(0.1, 0.2, "é")], 0, 1))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
    path.write_text(path.read_text("utf-8").replace("second", "utt"), "utf-8")
    assert [tier.name for tier in read_textgrid(path)] == ["utt", "tones", "utt"]
    assert read_tiers_or_empty(path) == {
        "utt": [(1 / 300, 2 / 3, 'a "b" c')],
        "utt_2": [(0.1, 0.2, "é")],
    }


def test_read_tiers_returns_nothing_for_invalid_file(tmp_path):
    (tmp_path / "a.TextGrid").write_text("not a TextGrid")
    assert read_tiers_or_empty(tmp_path / "a.TextGrid") == {}
