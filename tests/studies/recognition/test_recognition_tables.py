from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phonoprobe.io.tables import read_csv
from phonoprobe.pipeline.tolerances import get_column_tolerance
from phonoprobe.studies.recognition.error_counts import select_references
from phonoprobe.studies.recognition.recognition_tables import (
    RecognitionResults,
    add_error_rates,
    build_recognition_results,
)
from tests.studies.recognition.simulated_errors import (
    SETTINGS,
    TRANSCRIPT,
    create_corpus,
    create_groups,
)

GROUPS = create_groups(9, 6, 6, 2)
UTTERANCES, HYPOTHESES = create_corpus(GROUPS)


def build_results(hypotheses, utterances=UTTERANCES, groups=GROUPS, **options):
    references = select_references(utterances)
    return build_recognition_results("speech", references, groups, hypotheses, SETTINGS, **options)


@pytest.fixture(scope="module")
def results():
    geometry = GROUPS[["variable", "speaker"]].assign(layer=0, f1=np.linspace(0, 1, 23), knn=np.nan)
    systems = {"old": UTTERANCES, "new": HYPOTHESES}
    return build_results(systems, baseline="old", geometry={"new": geometry})


def test_rates_give_each_group_its_gap_and_verdict(results):
    rates = results.rates.query("encoder == 'new'").set_index("group")
    assert list(rates.verdict) == ["reference", "worse", "inconclusive", "underpowered"]
    assert rates.wer.g0 == pytest.approx(1 / 24)
    columns = ["wer_difference", "wer_ratio", "substitution_rate_difference", "insertion_rate"]
    assert list(rates.loc["g1", columns]) == pytest.approx([2 / 8, 7, 1 / 8, 1 / 8])
    assert rates.adjusted_ratio.g1 == pytest.approx(7, rel=0.01)
    assert rates.confidence.g1 == 1 - SETTINGS.alpha / 3
    assert np.isnan(rates.wer.g3)
    assert results.rates.query("encoder == 'old' and group == 'g1'").verdict.item() == "equivalent"


def test_error_sources_name_the_planted_words_and_confusion(results):
    words = results.words[["group", "error_type", "word", "recognized_word", "contribution"]]
    assert words.to_numpy().tolist() == [
        ["g1", "insertion", "thanks", "", 1 / 8],
        ["g1", "substitution", "thick", "sick", 1 / 8],
    ]
    confusions = results.confusions[
        ["phone", "recognized_phone", "word", "recognized_word", "contribution"]
    ]
    assert confusions.to_numpy().tolist() == [["TH", "S", "thick", "sick", 1 / 8]]


def test_public_tables_hold_no_identifier_transcript_or_rare_word(results, tmp_path):
    hypotheses = HYPOTHESES.copy()
    hypotheses.loc[18:19, "text"] += " rumpelstiltskin" * 9
    results = build_results({"old": UTTERANCES, "new": hypotheses}, baseline="old")
    results.write_public_tables(tmp_path)
    text = "".join(path.read_text() for path in tmp_path.rglob("*.csv"))
    for secret in ("speaker-", "utterance-", TRANSCRIPT, "rumpelstiltskin"):
        assert secret not in text
    assert results.worst_recordings.utterance[0] == "utterance-00018"
    header = "encoder,baseline,variable,group,wer_change,wer_change_low,wer_change_high,verdict,"
    assert (tmp_path / "comparison.csv").read_text().startswith(header)


def test_pipeline_tables_have_a_tolerance_for_each_numeric_column(results, tmp_path):
    results.write_public_tables(tmp_path)
    for name in ("rates", "systems", "words", "confusions", "geometry"):
        file = Path("recognition", f"{name}.csv")
        for column in read_csv(tmp_path / file).dropna(axis=1, how="all").select_dtypes("number"):
            assert get_column_tolerance(file, column), (name, column)


def test_unscored_table_counts_missing_references_and_hypotheses():
    utterances = UTTERANCES.assign(text=UTTERANCES.text.mask(UTTERANCES.index < 3, ""))
    unscored = build_results({"new": HYPOTHESES[:-1]}, utterances).unscored
    assert unscored[["group", "reason", "utterances"]].to_numpy().tolist() == [
        ["g0", "no transcript", 3],
        ["g3", "not decoded", 1],
    ]


def test_results_are_empty_without_references_or_groups(tmp_path):
    untranscribed = build_results({"new": HYPOTHESES}, UTTERANCES.assign(text=""))
    assert untranscribed.rates.empty
    assert untranscribed.unscored.utterances.sum() == len(UTTERANCES)
    ungrouped = build_results(
        {"new": HYPOTHESES, "old": UTTERANCES}, groups=GROUPS.head(0), baseline="old"
    )
    assert ungrouped.rates.empty
    assert ungrouped.changes.verdict.item() == "worse"
    RecognitionResults.concatenate([]).write_public_tables(tmp_path)
    assert not list(tmp_path.rglob("*.csv"))


def test_add_error_rates_fills_rows_and_appends_systems_without_probes(results):
    keys = {"corpus": "speech", "encoder": "new", "variable": "accent", "group": ["g1", "g2"]}
    summary = pd.DataFrame(keys | {"diagnosis": "bias", "reference": ["g0", "g1"], "speakers": 5})
    table = add_error_rates(summary, results.rates)
    assert len(table) == 8
    assert list(table.diagnosis.dropna()) == ["bias"] * 2
    assert table.wer_difference[0] == pytest.approx(2 / 8)
    assert np.isnan(table.wer_difference[1])  # its reference group is not that of the rates
    assert add_error_rates(pd.DataFrame(), results.rates).wer.equals(results.rates.wer)
    assert add_error_rates(summary, pd.DataFrame()).wer.isna().all()
