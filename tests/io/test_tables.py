"""Table files, and the checkpoints that are stored as tables."""

import pandas as pd
import pytest

from phonoprobe.execution.checkpointing import map_with_checkpoints, open_checkpoint_directory
from phonoprobe.io.tables import read_csv, write_csv


def test_write_csv_round_trips_labels_and_escapes_formulas(tmp_path):
    labels = ["=1+1", "+x", "-5", "@SUM(A1)", "'quoted", "007", "NA", "", 'a,"b"', "é"]
    write_csv(pd.DataFrame({"group": labels, "f1": -0.5}), tmp_path / "t.csv")
    assert read_csv(tmp_path / "t.csv").to_dict("list") == {"group": labels, "f1": [-0.5] * 10}
    cells = pd.read_csv(tmp_path / "t.csv", dtype=str, keep_default_na=False).group
    assert not cells.str.startswith(("=", "+", "-", "@")).any()


@pytest.mark.parametrize(("setting", "expected"), [("same", [2, 3]), ("other", [0, 1, 2, 3])])
def test_map_with_checkpoints_reuses_results_only_for_equal_inputs(tmp_path, setting, expected):
    executed_indices, failing_indices = [], {2}

    def run_job(index):
        if index in failing_indices:
            raise KeyboardInterrupt
        executed_indices.append(index)
        return {"t": pd.DataFrame({"n": [index]})}

    def run_jobs(setting):
        with open_checkpoint_directory(tmp_path / "output", setting) as directory:
            return map_with_checkpoints(run_job, range(4), directory, "", "serial")

    with pytest.raises(KeyboardInterrupt):
        run_jobs("same")
    executed_indices.clear()
    failing_indices.clear()
    assert run_jobs(setting)["t"].n.to_list() == [0, 1, 2, 3]
    assert executed_indices == expected
