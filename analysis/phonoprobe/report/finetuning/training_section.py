"""The training schedule relative to the paper's, the training curves and the skipped utterances."""

from functools import partial

import pandas as pd

from phonoprobe.report.finetuning.run_figures import plot_training_curves
from phonoprobe.report.finetuning.run_results import (
    RUN_LABELS,
    RUN_STYLES,
    FinetuningResults,
    list_runs,
    render_text,
)
from phonoprobe.report.markdown import ReportSection, format_number

# Table header -> the column of `curve` and its format.
SUMMARY_COLUMNS = {
    "CTC loss": ("validation_loss", ".3f"),
    "CER": ("validation_cer", ".1%"),
    "X-vector, enhancing": ("enhancing_accuracy", ".2f"),
    "X-vector, adversarial": ("adversarial_accuracy", ".2f"),
}


def add_schedule_summary(section: ReportSection, schedules: pd.DataFrame) -> None:
    """Add a paragraph that compares each distinct schedule with the paper's."""
    for _, rows in schedules.drop_duplicates("encoder").groupby(["corpus", "speakers", "steps"]):
        encoders, supervised = list(rows.encoder), list(rows.encoder[rows.start == "recognition"])
        section.add_paragraph(
            render_text("schedule", row=rows.iloc[0], encoders=encoders, supervised=supervised)
        )


def add_training_details(section: ReportSection, results: FinetuningResults) -> None:
    """Add each encoder's training curves and final metrics, and the skipped utterances."""
    section.add_heading("Training")
    all_schedules = results.tables["schedule"]
    for encoder, curve in results.tables["curve"].groupby("encoder", sort=False):
        schedules, runs = all_schedules[all_schedules.encoder == encoder], list_runs(curve)
        styles = {RUN_LABELS[run]: RUN_STYLES[run] for run in runs}
        plot = partial(plot_training_curves, curve.assign(label=curve.run.map(RUN_LABELS)), styles)
        caption = render_text("curves_caption", schedule=schedules.iloc[0])
        section.add_figure(f"training-{encoder}", plot, caption)
        section.add_table(
            (_format_run_row(run, schedules, curve) for run in runs),
            render_text("runs_caption", encoder=encoder),
            *(f"training/{variant}/curve" for variant in curve.variant.unique()),
        )
    _add_skipped_utterances(section, results.tables["skipped"])


def _format_run_row(run: str, schedules: pd.DataFrame, curve: pd.DataFrame) -> dict[str, object]:
    schedule = schedules.set_index("run").loc[run]
    endpoints = curve[(curve.run == run) & (curve.phase == "joint")].iloc[[0, -1]]
    suffix = "" if schedule.warm_up_converged else " (limit)"
    return {"Run": RUN_LABELS[run], "Warm-up steps": f"{schedule.warm_up_steps:,}{suffix}"} | {
        header: " → ".join(format_number(value, spec) for value in endpoints[column])
        for header, (column, spec) in SUMMARY_COLUMNS.items()
    }


def _add_skipped_utterances(section: ReportSection, skipped: pd.DataFrame) -> None:
    if skipped.empty:
        section.add_paragraph("No utterance was skipped in any run.")
        return
    counts = skipped.groupby(["encoder", "run", "phase", "reason"], sort=False).utterance.nunique()
    groups = counts.reset_index().groupby(["encoder", "phase", "reason", "utterance"], sort=False)
    section.add_table(
        (
            {"Encoder": encoder, "Runs": ", ".join(rows.run.map(RUN_LABELS))}
            | {"Phase": phase, "Reason": reason, "Utterances": count}
            for (encoder, phase, reason, count), rows in groups
        ),
        "Utterances excluded from training, in each of the listed runs.",
        *(f"training/{variant}/skipped" for variant in skipped.variant.unique()),
    )
