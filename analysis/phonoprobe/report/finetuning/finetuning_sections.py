"""The report's main section on fine-tuning, and the assembly of its appendix."""

from collections import Counter
from pathlib import Path

import pandas as pd

from phonoprobe.report.finetuning.effect_sections import add_layer_changes, add_verdicts
from phonoprobe.report.finetuning.error_rate_section import add_error_rates
from phonoprobe.report.finetuning.run_results import (
    RUN_LABELS,
    FinetuningResults,
    get_comparison_labels,
    list_runs,
    render_text,
)
from phonoprobe.report.finetuning.training_section import add_schedule_summary, add_training_details
from phonoprobe.report.markdown import Finding, ReportSection, format_estimate, format_number
from phonoprobe.studies.finetuning_effects.manipulation_checks import get_verified_runs
from phonoprobe.studies.finetuning_effects.run_comparisons import PRETRAINED
from phonoprobe.studies.finetuning_effects.verdict_rule import EFFECTS

METHOD_NAMES = {"det-dat": "DET/DAT", "contrastive": "a contrastive loss"}
MANIPULATION_LABELS = {
    "movement": "Movement",
    "enhanced_speaker_accuracy": "Speaker accuracy, enhancing",
    "adversarial_speaker_accuracy": "Speaker accuracy, adversarial",
    "cohesion": "Cohesion",
}


def _load_results(results_directory: Path) -> FinetuningResults | None:
    has_results = (results_directory / "finetuning" / "settings.csv").is_file()
    return FinetuningResults(results_directory) if has_results else None


def describe_finetuning(results_directory: Path) -> Finding | None:
    """State what DET/DAT and the contrastive loss change, or None if neither has verdicts."""
    if not (results := _load_results(results_directory)) or "verdicts" not in results.tables:
        return None
    verdicts = results.tables["verdicts"]
    if (verdicts := verdicts[verdicts.run.isin(METHOD_NAMES)]).empty:
        return None
    checks = results.tables.get("actions", verdicts[:0]).groupby(["corpus", "encoder"])
    verified = [run for _, rows in checks for run in get_verified_runs(rows)]
    methods = [
        {
            "name": METHOD_NAMES[run],
            "counts": _count_verdicts(rows.verdict),
            "verified_count": verified.count(run),
        }
        for run, rows in verdicts.groupby("run", sort=False)
    ]
    schedule = results.tables["schedule"]
    text = render_text("finding", methods=methods, pair_count=len(checks), schedule=schedule)
    return Finding.parse(text)


def build_finetuning_answer_section(results_directory: Path) -> ReportSection:
    """Build the answer, or the reason why there is none. Empty without fine-tuning."""
    section = ReportSection("finetuning-answer")
    if not (results := _load_results(results_directory)):
        return section
    finding = describe_finetuning(results_directory)
    runs, has_groups = list_runs(results.tables["schedule"]), "recognition" in results.tables
    notice = render_text("missing_inputs", runs=runs, has_groups=has_groups)
    answer = f"**{finding.headline}**" if finding else "**This run tests neither method.**"
    section.add_paragraph(f"{answer} {notice}")
    for pair, rows in results.iter_pairs("verdicts"):
        section.add_paragraph(f"For {pair}:")
        section.add_bullets(
            f"*{label}.* {_summarize_verdicts(rows[rows.run == run])}"
            for run, label in get_comparison_labels(rows).items()
        )
    return section


def build_finetuning_section(results_directory: Path) -> ReportSection:
    """Summarize the schedule and the manipulation checks. Empty without fine-tuning."""
    section = ReportSection("finetuning")
    if not (results := _load_results(results_directory)):
        return section
    add_schedule_summary(section, results.tables["schedule"])
    if "verdicts" in results.tables:
        margin = results.tables["settings"].action_margin.item()
        section.add_paragraph(render_text("manipulation_method", margin=margin))
        checks = dict(results.iter_pairs("actions"))
        for pair, _ in results.iter_pairs("verdicts"):
            if pair in checks:
                _add_intended_changes(section, pair, _label_checks(checks[pair]))
            else:
                section.add_paragraph(render_text("manipulation_unmeasured", pair=pair))
    return section


def build_finetuning_details_section(results_directory: Path) -> ReportSection:
    """Build the appendix: training curves, changes by group and layer, and error rates."""
    section = ReportSection("finetuning-details")
    if not (results := _load_results(results_directory)):
        return section
    add_training_details(section, results)
    for pair, rows in results.iter_pairs("actions"):
        _add_measures(section, pair, _label_checks(rows))
    if "verdicts" in results.tables:
        add_verdicts(section, results)
        add_layer_changes(section, results)
    if "recognition" in results.tables:
        add_error_rates(section, results)
    return section


def _count_verdicts(verdicts: pd.Series) -> dict[str, int]:
    """Count `verdicts`, with increases and decreases together as `effect`."""
    return Counter(verdicts.mask(verdicts.isin(EFFECTS), "effect"))


def _summarize_verdicts(rows: pd.DataFrame) -> str:
    return render_text(
        "verdict_summary",
        counts=_count_verdicts(rows.verdict),
        effects=list(rows[rows.verdict.isin(EFFECTS)].itertuples()),
        reasons=list(rows.reason[rows.verdict == "inconclusive"].value_counts().index),
    )


def _label_checks(rows: pd.DataFrame) -> pd.DataFrame:
    labels = rows.measure.map(MANIPULATION_LABELS) + " (layer " + rows.layer.astype(str) + ")"
    return rows.set_index(labels)


def _add_measures(section: ReportSection, pair: str, rows: pd.DataFrame) -> None:
    values = {PRETRAINED: rows.before[rows.baseline == PRETRAINED]}
    values |= {run: rows[rows.run == run].eval("before + change") for run in list_runs(rows)}
    section.add_table(
        ({"Run": RUN_LABELS[run], **row.map(format_number)} for run, row in values.items()),
        render_text("measures_caption", pair=pair, sample=rows.iloc[0], chance=rows.chance.max()),
        "finetuning/actions",
    )


def _add_intended_changes(section: ReportSection, pair: str, rows: pd.DataFrame) -> None:
    section.add_table(
        (
            {
                "Run": RUN_LABELS[row.run],
                "Against": RUN_LABELS[row.baseline],
                "Measure": label,
                "Change": format_estimate(row, "change"),
                "Noise floor": format_number(row.floor),
                "As intended": "yes" if row.acted else "not shown",
            }
            for label, row in rows[rows.intended].iterrows()
        ),
        render_text("intended_changes_caption", pair=pair),
        "finetuning/actions",
    )
