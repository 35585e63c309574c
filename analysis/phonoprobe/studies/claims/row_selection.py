"""Select the encoders and speaker groups that a claim refers to."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from phonoprobe.io.tables import Tables
from phonoprobe.studies.claims.claim_rule import (
    REAL_SPEECH,
    SYNTHETIC_SPEECH_REASON,
    UntestableClaimError,
    describe_missing_models,
)

_NON_NATIVE = "variable in ('first_language', 'dialect') and reference in ('english', 'native')"
_CHILDREN = "variable == 'age' and group == 'child' and reference == 'adult'"
_ETHNICITY = "variable == 'ethnicity' and group == 'african-american' and reference == 'caucasian'"
_GENDER = "variable == 'gender' and group in ('female', 'male') and reference in ('female', 'male')"
# `subject` in claims.csv -> (query on the summary table, description).
SUBJECTS = {
    "non-native": (_NON_NATIVE, "non-native with native speakers"),
    "children": (_CHILDREN, "children with adults"),
    "ethnicity": (_ETHNICITY, "African-American with Caucasian speakers"),
    "gender": (_GENDER, "men with women"),
    "disadvantaged": (
        f"({_NON_NATIVE}) or ({_CHILDREN}) or ({_ETHNICITY})",
        "the groups that the paper finds served worse",
    ),
    "any": ("group != reference", "any groups"),
}


def select_released_encoders(encoders: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of inputs/encoders.csv that are not variants fine-tuned by the pipeline."""
    return encoders[encoders.base.isna()]


def select_trained_encoders(encoders: pd.DataFrame) -> pd.DataFrame:
    """Return the released encoders, excluding randomly initialized controls."""
    released = select_released_encoders(encoders)
    return released[released.training.isin(["recognition", "self-supervised"])]


def list_self_supervised_encoders(encoders: pd.DataFrame) -> list[str]:
    """List the released encoders that were trained without transcripts."""
    released = select_released_encoders(encoders)
    return list(released.encoder[released.training == "self-supervised"])


def list_recognition_encoders(encoders: pd.DataFrame) -> list[str]:
    """List each checkpoint once: as released if trained for recognition, else its CTC variant."""
    released = select_released_encoders(encoders)
    is_ctc = encoders.base.isin(list_self_supervised_encoders(encoders)) & (encoders.run == "ctc")
    return [*released.encoder[released.training == "recognition"], *encoders.encoder[is_ctc]]


def select_last_layer(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a layer-wise table at each encoder's last layer."""
    return table[table.layer == table.groupby("encoder").layer.transform("max")]


@dataclass(frozen=True)
class FairnessEvidence:
    """The inputs of Herron et al.'s claims.

    `tables` has `summary`, the tables of `inputs/` and `fairness/`, and the per-speaker tables.
    The methods raise `UntestableClaimError` if the requested rows are missing or too few.
    """

    tables: Tables
    finetuning: Tables
    min_models: int

    def select_groups(self, subject: str) -> pd.DataFrame:
        """Return the groups of real speakers that match `subject`, each with its reference."""
        corpora, summary = self.tables["corpora"], self.tables["summary"]
        if corpora.generated.all():
            raise UntestableClaimError(SYNTHETIC_SPEECH_REASON, REAL_SPEECH)
        query, description = SUBJECTS[subject]
        rows = summary[summary.corpus.isin(corpora.corpus[~corpora.generated])]
        groups = rows[rows.best_layer.notna() & (rows.group != rows.reference)].query(query)
        if groups.empty:
            needs = f"a corpus that compares {description}"
            raise UntestableClaimError(f"no corpus compares {description}", needs)
        return groups[["corpus", "variable", "group", "reference"]].drop_duplicates()

    def select_encoder_rows(
        self,
        name: str,
        encoders: Collection[str] | None = None,
        noun: str = "recognition encoder",
    ) -> pd.DataFrame:
        """Return the rows of table `name` for `encoders`, by default the recognition encoders."""
        if name not in self.tables:
            reason = "there is too little speech from each speaker"
            raise UntestableClaimError(reason, "more speech per speaker")
        if encoders is None:
            encoders = list_recognition_encoders(self.tables["encoders"])
        rows = self.tables[name][self.tables[name].encoder.isin(encoders)]
        if (count := rows.encoder.nunique()) < self.min_models:
            reason = f"it takes {self.min_models} {noun}s, and there are {count}"
            needs = describe_missing_models({noun: count}, self.min_models)
            raise UntestableClaimError(reason, needs)
        return rows

    def select_summary_rows(self, subject: str) -> pd.DataFrame:
        """Return the recognition encoders' summary rows for the groups that match `subject`."""
        return self.select_groups(subject).merge(self.select_encoder_rows("summary"))
