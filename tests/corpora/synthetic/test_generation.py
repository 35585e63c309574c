import numpy as np
import pandas as pd
import parselmouth
import pytest
import soundfile
from praatio import textgrid

from phonoprobe.corpora.synthetic.generation import GROUPS, ControlSettings, generate_control_corpus
from phonoprobe.corpora.synthetic.synthesis import VOICES

SETTINGS = ControlSettings(speakers_per_group=1, training_speakers=2, scatter=0.2, seed=0)


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    corpus_directory = tmp_path_factory.mktemp("control")
    generate_control_corpus(SETTINGS, corpus_directory)
    return corpus_directory


def read_phones(corpus_directory, group):
    grid = textgrid.openTextgrid(str(corpus_directory / f"{group}-01-1.TextGrid"), False)
    return pd.DataFrame(grid.getTier("phones").entries)


def test_generate_gives_every_group_same_labels(corpus_directory):
    assert tuple(pd.read_csv(corpus_directory / "recordings.csv").planted.unique()) == GROUPS
    assert len({tuple(read_phones(corpus_directory, group).label) for group in GROUPS}) == 1


def test_generate_covers_25_phonemes_nine_times(corpus_directory):
    assert (read_phones(corpus_directory, "reference").label.value_counts() >= 9).sum() == 25


@pytest.mark.integration
def test_generate_takes_20_to_30_seconds_per_voice(tmp_path):
    generate_control_corpus(
        SETTINGS.model_copy(update={"speakers_per_group": len(VOICES)}), tmp_path
    )
    durations = [soundfile.info(path).duration for path in tmp_path.glob("*.flac")]
    assert len(durations) == len(GROUPS) * len(VOICES)
    assert min(durations) > 20 and max(durations) < 30


def test_generate_training_uses_other_speakers_and_all_sentences(corpus_directory, tmp_path):
    generate_control_corpus(SETTINGS, tmp_path, training=True)
    training, evaluated = (
        pd.read_csv(path / "recordings.csv") for path in (tmp_path, corpus_directory)
    )
    assert set(training.speaker) == {"training-01", "training-02"}
    assert set(training.speaker).isdisjoint(evaluated.speaker)
    for _, recordings in training.groupby("speaker"):
        assert set(". ".join(recordings.text).split(". ")) == set(
            ". ".join(evaluated.text).split(". ")
        )


def test_generate_shifts_vowels_but_not_labels(corpus_directory):
    def measure_first_formant(group, label):
        track = parselmouth.Sound(str(corpus_directory / f"{group}-01-1.flac")).to_formant_burg()
        rows = read_phones(corpus_directory, group).query("label == @label")
        return np.median([track.get_value_at_time(1, t) for t in (rows.start + rows.end) / 2])

    for group in ("reference", "unchanged"):
        assert measure_first_formant(group, "AA") > 1.15 * measure_first_formant(group, "OW")
    assert measure_first_formant("shifted", "OW") < 0.85 * measure_first_formant("reference", "OW")


def test_generate_varies_durations_only_in_scattered_group(corpus_directory):
    durations = {
        group: read_phones(corpus_directory, group).eval("end - start") for group in GROUPS
    }
    log_std = {group: np.log(durations[group] / durations["reference"]).std() for group in GROUPS}
    assert log_std["scattered"] == pytest.approx(0.2, abs=0.04)
    assert log_std["unchanged"] < 0.05


def test_generate_is_deterministic(corpus_directory, tmp_path):
    generate_control_corpus(SETTINGS, tmp_path)
    assert all(
        path.read_bytes() == (tmp_path / path.name).read_bytes()
        for path in corpus_directory.iterdir()
    )
