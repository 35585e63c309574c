"""The answer to "bias or variance?", for page one and for the start of its section."""

from pathlib import Path

import pandas as pd

from phonoprobe.report.fairness.report_data import FairnessReportData, render_fairness_text
from phonoprobe.report.markdown import Finding, ReportSection, join_with_and
from phonoprobe.report.naming import name_corpus, name_speakers
from phonoprobe.studies.claims.pooled_gaps import ALL_GROUPS

# Group of the control corpus -> (perturbation applied to it, correct diagnoses).
PERTURBATIONS = {
    "unchanged": ("none", ("none", "underpowered")),
    "shifted": ("seven vowels rotated one step", ("bias",)),
    "scattered": ("each phone resampled at random", ("variance", "both")),
}


def select_planted_rows(data: FairnessReportData) -> pd.DataFrame:
    """Return the diagnoses of the control corpus's groups, with the column `is_correct`."""
    rows, generated = data.diagnosed_rows, data.corpora.corpus[data.corpora.generated]
    rows = rows[rows.corpus.isin(generated) & rows.group.isin(PERTURBATIONS)]
    is_correct = [row.diagnosis in PERTURBATIONS[row.group][1] for row in rows.itertuples()]
    return rows.assign(is_correct=pd.Series(is_correct, rows.index, bool))


def describe_diagnoses(results_directory: Path) -> Finding | None:
    """State what the clearest deficit in F1 consists of, or None if no groups were compared."""
    data = FairnessReportData(results_directory)
    if data.diagnosed_rows.empty:
        return None
    if len(planted := select_planted_rows(data)):
        return Finding.parse(render_fairness_text("control_finding", rows=planted))
    deficits = _select_deficits(data.pooled_gaps)
    if deficits.empty:
        return Finding.parse(render_fairness_text("no_deficit_finding", rows=data.pooled_gaps))
    row = deficits.loc[deficits.f1_difference_high.idxmin()]
    return Finding.parse(render_fairness_text("deficit_finding", row=row))


def _select_deficits(pooled: pd.DataFrame) -> pd.DataFrame:
    """Return the significant deficits, each with the list of its `groups`.

    A variable's groups count as one if the estimate of each is a deficit.
    """
    tables = []
    for _, rows in pooled.groupby(["corpus", "variable"], sort=False):
        single, joint = rows[rows.group != ALL_GROUPS], rows[rows.group == ALL_GROUPS]
        if (joint.f1_difference_high < 0).any() and (single.f1_difference < 0).all():
            tables.append(joint.assign(groups=[list(single.group)]))
        else:
            tables.append(single.assign(groups=[[group] for group in single.group]))
    table = pd.concat(tables)
    return table[table.f1_difference_high < 0]


def build_diagnosis_answer_section(results_directory: Path) -> ReportSection:
    """Build the answer, and an account of every comparison. An audit only counts its diagnoses."""
    section, data = ReportSection("diagnosis-answer"), FairnessReportData(results_directory)
    if data.diagnosed_rows.empty:
        section.add_paragraph("**No speaker groups were compared.**")
        return section
    counts = render_fairness_text("diagnosis_counts", diagnoses=data.diagnosed_rows.diagnosis)
    if data.is_audit or not (finding := describe_diagnoses(results_directory)):
        section.add_paragraph(f"**{counts}**")
        return section
    pooled = data.pooled_gaps[data.pooled_gaps.group != ALL_GROUPS]
    outcomes = pd.Series("uncertain", pooled.index).case_when([
        (pooled.f1_difference.isna(), "confounded"),
        (pooled.f1_difference_high < 0, "lower"),
        (pooled.f1_difference_low > 0, "higher"),
    ])  # fmt: skip
    groups = {
        outcome: [_name_groups(rows) for _, rows in table.groupby("corpus", sort=False)]
        for outcome, table in pooled.groupby(outcomes)
    }
    is_control = len(select_planted_rows(data)) > 0
    details = "" if is_control else render_fairness_text("pooled_outcomes", groups=groups)
    section.add_paragraph(f"**{finding.headline}** {details} {counts}")
    return section


def _name_groups(rows: pd.DataFrame) -> str:
    """Name the groups in `rows` of one corpus, as in "men and children in speechocean762"."""
    variables = rows.groupby("variable", sort=False).group
    names = join_with_and(name_speakers(groups, variable) for variable, groups in variables)
    return f"{names} in {name_corpus(rows.corpus.iloc[0])}"
