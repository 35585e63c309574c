"""The provenance appendix: commit, hardware, corpora, checkpoints, packages and parameters."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from phonoprobe.report.markdown import MISSING, ReportSection, escape_markdown, pluralize_count
from phonoprobe.report.overview.input_sections import render_overview_text

COMMIT_LENGTH = 7


def build_provenance_section(results_directory: Path) -> ReportSection:
    """Build tables from `provenance/`. Cells are read as text, so "2.10" and "007" stay intact."""
    section = ReportSection("provenance")
    tables = {
        path.stem: pd.read_csv(path, dtype="str", keep_default_na=False)
        for path in (results_directory / "provenance").glob("*.csv")
        if path.read_bytes().strip()  # a table with no rows may also have no header
    }
    if not tables:
        section.add_paragraph("These results have no provenance record.")
        return section
    rows = [{"Item": row.fact, "Value": row.value} for row in tables["run"].itertuples()]
    for row in tables["corpora"].itertuples():
        source = f", from {row.source} at {row.commit}" if row.source else ""
        rows.append({"Item": row.corpus, "Value": f"Checksum {row.checksum}{source}"})
    caption = "The run, its hardware, and the checksum of each corpus."
    section.add_table(rows, caption, "provenance/run", "provenance/corpora")
    encoders = tables["encoders"].rename(columns=str.capitalize).to_dict("records")
    section.add_table(
        encoders, "Each checkpoint's revision and inference precision.", "provenance/encoders"
    )
    if len(pairs := tables.get("pairs", pd.DataFrame())):
        version_counts = pairs.groupby("step", sort=False).code_hash.nunique()
        caption = render_overview_text("pairs_caption", version_counts=version_counts)
        section.add_table(_summarize_pairs(pairs), caption, "provenance/pairs")
    versions = (f"{row.package} {row.version}" for row in tables["packages"].itertuples())
    section.add_paragraph(f"**Packages:** {escape_markdown(', '.join(versions))}.")
    parameters = _group_parameters(tables["parameters"])
    section.add_table(
        parameters, "The parameters that apply to this profile.", "provenance/parameters"
    )
    return section


def _summarize_pairs(pairs: pd.DataFrame) -> list[dict[str, str]]:
    """Condense the rows per step to one per corpus, encoder, commit and machine."""
    groups = pairs.groupby(["corpus", "encoder", "commit", "processor", "cores", "gpu"])
    names_steps = len(groups) > pairs.groupby(["corpus", "encoder"]).ngroups
    return [
        {
            "Corpus": corpus,
            "Encoder": encoder,
            **({"Steps": ", ".join(steps.step)} if names_steps else {}),
            "Commit": commit[:COMMIT_LENGTH] or MISSING,
            "Finished": steps.finished.max()[: len("YYYY-MM-DD")],
            "Hardware": f"{processor}, {pluralize_count(int(cores), 'core')}, GPU: {gpu or 'none'}",
        }
        for (corpus, encoder, commit, processor, cores, gpu), steps in groups
    ]


def _group_parameters(parameters: pd.DataFrame) -> list[dict[str, str]]:
    """Return one table row per innermost mapping of params.yaml."""
    settings = defaultdict(list)
    for row in parameters.itertuples():
        section, _, name = row.key.rpartition(".")
        settings[section].append(f"{name} = {row.value}".replace('"', ""))
    return [{"Section": key, "Settings": "; ".join(values)} for key, values in settings.items()]
