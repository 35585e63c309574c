"""Sections on a run's corpora and encoders, and on the limitations that follow from them."""

from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.io.tables import read_csvs
from phonoprobe.report.fairness.report_data import FairnessReportData, select_encoders
from phonoprobe.report.fingerprint.feature_cells import format_range
from phonoprobe.report.markdown import ReportSection
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.claims.row_selection import (
    list_self_supervised_encoders,
    select_released_encoders,
)

ENCODER_SAMPLE_RATE = 16_000
TRAINING_DATA_LABELS = {
    "unknown": "unknown",
    "recognition": "transcripts",
    "self-supervised": "audio only",
}

render_overview_text = partial(render_macro, "overview/overview")


def format_bandwidth_notes(corpora: pd.DataFrame) -> list[str]:
    """Return one sentence per corpus whose sample rate is below `ENCODER_SAMPLE_RATE`."""
    narrowband = corpora[corpora.rate < ENCODER_SAMPLE_RATE]
    return [render_overview_text("bandwidth_note", row=row) for row in narrowband.itertuples()]


def build_inputs_section(results_directory: Path) -> ReportSection:
    """Build the corpus credits and the counterparts of Roll et al.'s Tables 3 and 4."""
    section, data = ReportSection("inputs"), FairnessReportData(results_directory)
    section.add_paragraph(render_overview_text("corpus_credits", corpora=data.corpora.corpus))
    corpus_rows = [
        {
            "Corpus": row.corpus + (" (generated)" if row.generated else ""),
            "Speakers": row.speakers,
            "Utterances": f"{row.utterances:,}",
            "Hours": f"{row.hours:.2f}",
            "Rate (kHz)": f"{row.rate / 1000:g}",
            "Aligned by": row.aligned_by,
            "Phones": f"{row.phones:,}",
            "Utterances dropped": row.utterances_lost,
            "Machine transcripts": row.transcribed,
        }
        for row in data.corpora.itertuples()
    ]
    section.add_table(corpus_rows, render_overview_text("corpora_caption"), "inputs/corpora")
    encoder_rows = [
        {
            "Encoder": row.encoder,
            "Architecture": row.architecture,
            "Trained on": TRAINING_DATA_LABELS.get(row.training, "nothing"),
            "Blocks × width": f"{row.layers - 1} × {row.width}",
            "Parameters (M)": f"{row.parameters / 1e6:.1f}",
            "Stride (ms)": f"{row.stride_ms:g}",
            "Nearest frame": f"{row.nearest_frame_share:.0%}",
        }
        for row in select_released_encoders(data.encoders).itertuples()
    ]
    section.add_table(encoder_rows, render_overview_text("encoders_caption"), "inputs/encoders")
    if variant_count := len(data.encoders) - len(encoder_rows):
        section.add_paragraph(render_overview_text("variants_note", count=variant_count))
    return section


def build_limitations_section(results_directory: Path) -> ReportSection:
    """Build one bullet per limitation that applies to this run's data."""
    section, data = ReportSection("limits"), FairnessReportData(results_directory)
    notes = format_bandwidth_notes(data.corpora)
    bullets = [f"{note} Fricatives are affected most." for note in notes]
    if data.corpora.generated.any():
        bullets.append(render_overview_text("synthetic_speech_limitation"))
    if len(rows := data.diagnosed_rows):
        speakers = format_range(data.compared_rows.speakers, "d")
        bullets.append(render_overview_text("power_limitation", speakers=speakers, rows=rows))
    if len(samples := data.select_rows("knn_samples", variable="")):
        sizes = {column: format_range(samples[column], "d") for column in ("tokens", "phonemes")}
        bullets.append(render_overview_text("knn_limitation", **sizes))
    if not data.is_audit and not list_self_supervised_encoders(data.encoders):
        bullets.append(render_overview_text("self_supervision_limitation"))
    peaks = read_csvs(results_directory / "fingerprint").get("peaks")
    if peaks is not None and len(peaks) > 1:
        families = peaks.family.value_counts()
        bullets.append(render_overview_text("architecture_limitation", families=families))
    released = select_encoders(data.summary, data.released_encoders)
    corpus_counts = released.groupby("encoder", sort=False).corpus.nunique()
    if len(encoders := corpus_counts.index[corpus_counts < corpus_counts.max()]):
        bullets.append(render_overview_text("corpus_limitation", encoders=list(encoders)))
    if "speech-accent-archive" in set(data.corpora.corpus):
        bullets.append(render_overview_text("passage_limitation"))
    section.add_bullets(bullets)
    return section
