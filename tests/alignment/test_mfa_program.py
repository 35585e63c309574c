"""The real Montreal Forced Aligner, with the models that it has downloaded: `pytest -m mfa`."""

import pandas as pd
import pytest

from phonoprobe.alignment.aligner_settings import MfaModels
from phonoprobe.alignment.mfa import validate_mfa_installation
from phonoprobe.alignment.utterance_alignment import ALIGNMENT_FAILURE
from tests.alignment.samples import (
    SENTENCES,
    compute_phone_agreement,
    create_utterances,
    run_alignment,
    synthesize_text,
)

pytestmark = [pytest.mark.mfa, pytest.mark.integration]


@pytest.mark.parametrize(
    ("acoustic", "dictionary", "first_phone"),
    [("english_us_arpa", "english_us_arpa", "SH"), ("english_mfa", "english_us_mfa", "ʃ")],
)
def test_mfa_aligns_reproducibly_and_records_drops(tmp_path, acoustic, dictionary, first_phone):
    models = MfaModels(acoustic=acoustic, dictionary=dictionary)
    if errors := validate_mfa_installation(models):
        pytest.skip("; ".join(errors))
    utterances = create_utterances(
        tmp_path,
        *({"text": text} for text in SENTENCES),
        {"text": "she took 3.5 zorblatt fish"},
        {"text": " ".join(SENTENCES), "waveform": synthesize_text(SENTENCES[0])[0][:8000]},
    )
    tables = run_alignment(utterances, tmp_path, "mfa", mfa=models)
    phones = tables.phones
    assert phones.phone[0] == first_phone
    for row in utterances[:4].itertuples():
        utterance_phones = phones[phones.utterance == row.utterance]
        assert list(utterance_phones.drop_duplicates("word_index").word) == row.text.split()
        assert (
            compute_phone_agreement(utterance_phones.itertuples(), synthesize_text(row.text)[1])
            > 0.5
        )
    assert tables.dropped[["utterance", "word", "reason"]].values.tolist() == [
        ["u5", "3.5", "unknown word"],
        ["u5", "zorblatt", "unknown word"],
        ["u4", "", ALIGNMENT_FAILURE],
    ]
    pd.testing.assert_frame_equal(
        run_alignment(utterances, tmp_path, "mfa", mfa=models).phones, phones
    )
