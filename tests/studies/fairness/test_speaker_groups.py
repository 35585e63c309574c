import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import build_dropped_table
from phonoprobe.errors import UserError
from phonoprobe.studies.fairness.fairness_tables import build_corpus_tables
from phonoprobe.studies.fairness.speaker_groups import (
    Variable,
    assign_groups,
    select_compared_speakers,
)
from phonoprobe.studies.fairness.speaker_splits import (
    GroupSettings,
    draw_splits,
    select_speakers_by_role,
)
from phonoprobe.studies.fairness.study_design import build_study_design

SETTINGS = read_default_params("groups", GroupSettings)


def create_speakers(sizes):
    rows = [
        (f"{group}/{n}", str(group), ("female", "male")[n % 2])
        for group, size in enumerate(sizes)
        for n in range(size)
    ]
    return pd.DataFrame(rows, columns=["speaker", "dialect", "gender"])


def assign_dialects(speakers, settings=SETTINGS, **variable):
    return assign_groups(
        speakers, set(speakers.speaker), {"dialect": Variable(**variable)}, settings
    )


@given(st.lists(st.integers(1, 70), min_size=1, max_size=8), st.integers(0, 99), st.integers(2, 5))
def test_draw_splits_gives_disjoint_roles_and_equal_training_sizes(sizes, seed, replications):
    settings = SETTINGS.model_copy(update={"seed": seed, "replications": replications})
    members = select_compared_speakers(assign_dialects(create_speakers(sizes), settings))
    splits = draw_splits(members, settings)
    validation = set(select_speakers_by_role(splits, "validation"))
    assert sorted([*validation, *select_speakers_by_role(splits, "test")]) == sorted(
        members.speaker
    )
    assert not validation & {
        *select_speakers_by_role(splits, "single"),
        *select_speakers_by_role(splits, "balanced"),
    }
    for _, roles in splits.groupby("replication"):
        assert not set(select_speakers_by_role(roles, "test")) & {
            *select_speakers_by_role(roles, "single"),
            *select_speakers_by_role(roles, "balanced"),
        }
        assert not {*validation, *select_speakers_by_role(roles, "test")} & set(
            select_speakers_by_role(roles, "pool")
        )
        training_count = len(select_speakers_by_role(roles, "balanced"))
        for group in set(members.group):
            assert len(set(select_speakers_by_role(roles, "single", group))) == training_count > 0
            assert (
                len(select_speakers_by_role(roles, "balanced", group)) * members.group.nunique()
                == training_count
            )
            assert select_speakers_by_role(roles, "test", group)


def test_draw_splits_balances_gender_in_an_imbalanced_group():
    speakers = create_speakers([60, 16])
    speakers.loc[:29, "gender"] = "male"
    splits = draw_splits(select_compared_speakers(assign_dialects(speakers)), SETTINGS).merge(
        speakers
    )
    training = splits.query("role == 'single' and group == '0'")
    assert ((training.gender == "female").groupby(training.replication).mean() == 0.5).all()


@pytest.mark.parametrize(
    ("sizes", "requested", "expected"),
    [([8, 9, 9], None, "1"), ([8, 9, 9], "0", "0"), ([2, 9, 10], "0", "2")],
)
def test_assign_groups_selects_the_requested_or_largest_reference(sizes, requested, expected):
    assert set(assign_dialects(create_speakers(sizes), reference=requested).reference) == {expected}


def test_assign_groups_reports_exclusions():
    speakers = create_speakers([10, 10]).assign(
        age=["Child", *["adult"] * 19], l1=[*["en"] * 19, None]
    )
    groups = assign_dialects(speakers, exclude={"age": ["child"]}, include={"l1": ["EN"]})
    assert groups[groups.reason != ""].set_index("speaker").reason.to_dict() == {
        "0/0": "excluded: age is Child",
        "1/9": "excluded: l1 is not EN",
    }


def test_assign_groups_rejects_an_unknown_column():
    with pytest.raises(UserError, match=r"'agee'.*dialect, gender"):
        assign_dialects(create_speakers([8, 8]), exclude={"agee": ["child"]})


def test_build_study_design_counts_losses_and_shared_words():
    speakers = create_speakers([6, 6])
    utterances = speakers[["speaker"]].assign(utterance=speakers.speaker)
    phones = pd.concat(
        utterances[["utterance"]].assign(word=word, word_index=index, phone="AA", start=0, end=0.1)
        for index, word in enumerate(["both", speakers.dialect])
    )
    dropped = build_dropped_table([
        ("1/0", "1/0", "zork", 1, "unknown word", ""), ("x", "1/1", "", 5, "silent", ""),
    ])  # fmt: skip
    design = build_study_design(
        utterances, speakers, phones, dropped, {"dialect": Variable()}, SETTINGS
    )
    tables = build_corpus_tables(design)
    assert design.words.word.to_list() == ["both"]
    assert tables["groups"][["words", "words_lost"]].to_numpy().tolist() == [[12, 0], [12, 6]]
    assert tables["losses"][["group", "reason", "words"]].to_numpy().tolist() == [
        ["1", "silent", 5],
        ["1", "unknown word", 1],
    ]


def test_build_study_design_counts_unaligned_but_not_excluded_speakers_as_losses():
    speakers = create_speakers([8, 8]).assign(age=["child"] + ["adult"] * 15)
    utterances = speakers[["speaker"]].assign(utterance=speakers.speaker)
    phones = utterances[["utterance"]].assign(word="a", word_index=0, phone="AA", start=0, end=0.1)
    dropped = build_dropped_table([
        ("0/0", "0/0", "zork", 1, "unknown word", ""), ("1/7", "1/7", "", 5, "silent", ""),
    ])  # fmt: skip
    variables = {"dialect": Variable(exclude={"age": ["child"]})}
    design = build_study_design(utterances, speakers, phones[:-1], dropped, variables, SETTINGS)
    assert design.losses[["group", "words"]].to_numpy().tolist() == [["1", 5]]
