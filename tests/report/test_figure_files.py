from functools import partial

import pandas as pd

from phonoprobe.report.figure_files import write_figures
from phonoprobe.report.style import create_panels


def plot_table(table):
    figure, axes = create_panels(1, 1, 1)
    axes[0, 0].plot(table.y)
    return figure


def create_plotters(**values):
    return {name: partial(plot_table, pd.DataFrame({"y": [0, y]})) for name, y in values.items()}


def test_write_figures_redraws_only_changed_figures(tmp_path, monkeypatch):
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
    for path in write_figures(create_plotters(same=1, changed=1, removed=1), tmp_path):
        path.write_text("previous")
    same, changed = write_figures(create_plotters(same=1, changed=2), tmp_path)
    assert same.read_text() == "previous"
    assert "<svg" in changed.read_text()
    assert not list(tmp_path.glob("removed*"))
    changed_content = changed.read_text()
    write_figures(create_plotters(same=1, changed=1), tmp_path)
    assert changed.read_text() != changed_content
