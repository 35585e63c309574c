"""The report's sections on fine-tuning, built from simulated tables."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from phonoprobe.io.tables import add_constant_columns, write_csv, write_csvs
from phonoprobe.report.finetuning.finetuning_sections import (
    build_finetuning_answer_section,
    build_finetuning_details_section,
    build_finetuning_section,
)
from phonoprobe.report.finetuning.run_results import render_text
from phonoprobe.report.style import read_group_styles
from tests.studies.finetuning_effects.simulated_runs import (
    DIAGNOSIS,
    LOSS_LAYERS,
    RUN_EFFECTS,
    SETTINGS,
    build_tables,
)

RUNS = list(RUN_EFFECTS)[1:]
# The groups first appear in another corpus, which has the opposite reference group.
SUMMARY = pd.DataFrame(
    {"corpus": "other", "variable": "fault", "group": ["noise", "base"], "best_layer": 1}
)


def write_training_tables(directory, runs, steps, start):
    """Write the tables that training and `summarize_inputs` produce."""
    rows = [("org/base", "", ""), *((f"base-{run}", "org/base", run) for run in runs)]
    encoders = pd.DataFrame(rows, columns=["encoder", "base", "run"])
    write_csv(encoders, directory / "inputs" / "encoders.csv")
    for index, run in enumerate(runs):
        losses = 1 / np.arange(1, 7) + index / 100
        curve = pd.DataFrame({
            "phase": ["warm-up"] * 3 + ["joint"] * 3, "step": [1, 2, 3, 0, steps // 2, steps],
            "validation_loss": losses, "validation_cer": losses / 2,
            "enhancing_accuracy": 1 - losses, "adversarial_accuracy": 0.5 - losses / 3,
            "validation_contrastive_loss": [np.nan] * 4 + list(losses[4:]),
        })  # fmt: skip
        schedule = {
            "encoder": f"base-{run}", "run": run, "corpus": "training", "speakers": 75,
            "steps": steps, "warm_up_steps": 3, "warm_up_converged": index > 0, "start": start,
            **{f"{name}_layer": layer for name, layer in LOSS_LAYERS.items()},
        }  # fmt: skip
        skipped = {"utterance": "u", "phase": "screening", "reason": "empty transcript"}
        tables = {"schedule": pd.DataFrame([schedule]), "skipped": pd.DataFrame([skipped])}
        write_csvs({"curve": curve, **tables}, directory / "training" / f"base-{run}")


def build_sections(directory, tables, runs=RUNS, steps=120, start="recognition"):
    """Return the Markdown and the figures of both sections."""
    settings = pd.DataFrame([DIAGNOSIS.model_dump() | SETTINGS.model_dump()])
    tables = add_constant_columns(tables, corpus="speech", encoder="org/base")
    write_csvs({**tables, "settings": settings}, directory / "finetuning")
    write_training_tables(directory, runs, steps, start)
    write_csv(SUMMARY, directory / "summary.csv")
    main, details = build_finetuning_section(directory), build_finetuning_details_section(directory)
    answer = build_finetuning_answer_section(directory)
    return "\n".join(answer.blocks + main.blocks + details.blocks), main.figures | details.figures


def build_markdown(directory, runs, selected_runs):
    tables = build_tables({name: runs[name] for name in ("pretrained", *selected_runs)})
    return build_sections(directory, tables, selected_runs)[0]


def test_sections_include_findings_schedule_and_figures(tables, tmp_path):
    markdown, figures = build_sections(tmp_path, tables)
    for phrase in (
        "0.4% of the paper's 30,000 steps and 5% of its 1,500 speakers",
        "already been trained for recognition",
        "**Fine-tuning with a contrastive loss changes how some groups are served.**",
        "lower KNN ratio for noise",
        "that agree for noise",
        "trained on its first half",
        "empty transcript",
        "(Herron et al., Figure 8)",
        "(Herron et al., Figure 9)",
    ):
        assert phrase in markdown
    assert "very short" not in markdown
    assert len(figures) == 4
    assert all(any(axes.lines for axes in plot().axes) for plot in figures.values())


def test_figures_use_report_wide_group_colors(tables, tmp_path):
    figures = build_sections(tmp_path, tables)[1]
    (legend,) = next(plot for name, plot in figures.items() if "knn-changes" in name)().legends
    entries = zip(legend.get_texts(), legend.get_lines(), strict=True)
    assert {label.get_text(): line.get_color() for label, line in entries} == {
        group: style["color"] for group, style in read_group_styles(tmp_path).items()
    }


@pytest.mark.parametrize("selected_runs", [["ctc", "det-dat"], ["ctc", "ctc-reseeded"]])
def test_caption_mentions_second_seed_only_if_present(runs, tmp_path, selected_runs):
    markdown = build_markdown(tmp_path, runs, selected_runs)
    assert ("second seed's rows" in markdown) == ("ctc-reseeded" in selected_runs)


def test_sections_warn_of_too_few_speakers_and_short_schedule(tmp_path):
    markdown, _ = build_sections(tmp_path, {}, steps=6, start="self-supervised")
    assert "too few speakers" in markdown
    assert "very short" in markdown
    assert "already been trained" not in markdown


@pytest.mark.parametrize(
    ("selected_runs", "reason"),
    [
        (["ctc", "contrastive"], "All 4 tests are inconclusive (no noise floor)"),
        (["det-dat"], "needs the run"),
    ],
)
def test_sections_explain_missing_run(runs, tmp_path, selected_runs, reason):
    assert reason in build_markdown(tmp_path, runs, selected_runs)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"no effect": 8}, "all 8 tests show no effect"),
        ({"effect": 1}, "the one test shows an effect"),
        ({"inconclusive": 1, "no effect": 7}, "7 of 8 tests show no effect and 1 is inconclusive"),
        (
            {"effect": 1, "no effect": 2, "inconclusive": 3},
            "1 of 6 tests shows an effect, 2 show no effect and 3 are inconclusive",
        ),
    ],
)
def test_verdict_counts_omit_absent_verdicts(counts, expected):
    assert render_text("count_verdicts", counts=Counter(counts)) == expected


def test_sections_are_empty_without_finetuning(tmp_path):
    assert build_finetuning_section(tmp_path).blocks == []
    assert build_finetuning_details_section(tmp_path).blocks == []
