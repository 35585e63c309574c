"""The schema of a profile: which corpora and encoders are run, and for which study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from phonoprobe.config.params import Settings

Study = Literal["fairness", "fingerprint"]
Precision = Literal["auto", "float32", "bfloat16"]
Run = Literal["ctc", "ctc-reseeded", "det-dat", "contrastive"]
STUDIES: tuple[Study, ...] = ("fairness", "fingerprint")


def _validate_name(name: str) -> str:
    """Restrict `name` to characters that are safe in stage names, paths and dotted keys."""
    if not (name.isascii() and name.replace("-", "").replace("_", "").isalnum()):
        raise ValueError("a name may contain only letters, digits, - and _")
    return name


Name = Annotated[str, AfterValidator(_validate_name)]


class EncoderEntry(Settings):
    """An entry of a profile's `encoders`: a model name, or a mapping with these keys."""

    model: str
    revision: str | None = None
    precision: Precision = "auto"
    studies: tuple[Study, ...] = STUDIES
    corpora: tuple[Name, ...] | None = None
    weights: Literal["trained", "random"] = "trained"
    tap: Literal["block", "attention", "convolution"] = "block"
    title: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_model_name(cls, entry: Any) -> Any:
        return {"model": entry} if isinstance(entry, str) else entry

    def shares_forward_pass(self, other: "EncoderEntry") -> bool:
        """Return whether `other` reads a tap inside the blocks of the same computation."""
        keys = {"model", "revision", "precision", "weights"}
        is_same_model = self.model_dump(include=keys) == other.model_dump(include=keys)
        return is_same_model and other.tap not in ("block", self.tap)

    @property
    def label(self) -> str:
        """The encoder's name in result tables."""
        weights_suffix = "-random" if self.weights == "random" else ""
        tap_suffix = "" if self.tap == "block" else f"-after-{self.tap}"
        return (self.title or self.model) + weights_suffix + tap_suffix


class FinetuningGrid(Settings):
    """A profile's `finetuning`: each of `encoders` is trained once for each of `runs`.

    `schedule` is validated as `phonoprobe.finetuning.schedule.Schedule` where it is read.
    """

    train_on: list[Name]
    evaluate_on: list[Name]
    encoders: list[Name]
    runs: list[Run]
    schedule: dict[str, Any] | None

    @model_validator(mode="after")
    def _validate_lists(self) -> Self:
        lists = self.model_dump(exclude={"schedule"})
        if any(lists.values()) and not (all(lists.values()) and self.schedule):
            raise ValueError(
                "fill train_on, evaluate_on, encoders, runs and schedule, or empty all four lists"
            )
        for key, names in lists.items():
            if duplicates := sorted({name for name in names if names.count(name) > 1}):
                raise ValueError(f"finetuning.{key} contains duplicate entries: {duplicates}")
        return self


NO_FINETUNING = FinetuningGrid(train_on=[], evaluate_on=[], encoders=[], runs=[], schedule=None)


class Variant(NamedTuple):
    """A fine-tuned encoder: the key of its base `encoder`, and its `run`."""

    encoder: str
    run: Run


class Pair(NamedTuple):
    """A corpus and an encoder or variant, with the studies that read their embeddings."""

    corpus: str
    encoder: str
    studies: tuple[Study, ...]

    @property
    def name(self) -> str:
        """`CORPUS-ENCODER`, as in stage names."""
        return f"{self.corpus}-{self.encoder}"


class Profile(Settings):
    """An entry of `profiles`."""

    name: Name
    public: bool = False
    recordings: Path
    generated: list[Name]
    downloaded: list[Name]
    corpora: list[Name] = Field(min_length=1)
    studies: dict[Study, list[Name]] = Field(default={})
    aligner: Literal["pocketsphinx", "mfa"]
    encoders: dict[Name, EncoderEntry] = Field(min_length=1)
    mlp_layers: dict[Name, PositiveInt] = Field(default={})
    finetuning: FinetuningGrid

    @property
    def linked_corpora(self) -> list[str]:
        """The corpora that the user supplies: those that no stage generates or downloads."""
        names = dict.fromkeys([*self.corpora, *self.finetuning.train_on])
        return [name for name in names if name not in (*self.generated, *self.downloaded)]

    @property
    def variants(self) -> dict[str, Variant]:
        """The fine-tuned encoders, by name."""
        grid = self.finetuning
        return {f"{base}-{run}": Variant(base, run) for base in grid.encoders for run in grid.runs}

    @property
    def labels(self) -> dict[str, str]:
        """The name in result tables of each encoder, and then of each variant."""
        labels = {name: entry.label for name, entry in self.encoders.items()}
        return labels | {name: name for name in self.variants}

    def has_variants(self, corpus: str, encoder: str) -> bool:
        """Return whether fine-tuned variants of `encoder` are evaluated on `corpus`."""
        return corpus in self.finetuning.evaluate_on and encoder in self.finetuning.encoders

    def list_pairs(self, corpus_studies: Mapping[str, Sequence[Study]]) -> list[Pair]:
        """List the pairs that a study reads, given the `studies` key of each corpus."""
        pairs = []
        for corpus in self.corpora:
            studies = [
                study
                for study in STUDIES
                if study in corpus_studies[corpus] and corpus in self.studies.get(study, [corpus])
            ]
            for name, entry in self.encoders.items():
                shared_studies = tuple(study for study in studies if study in entry.studies)
                if shared_studies and corpus in (entry.corpora or self.corpora):
                    pairs.append(Pair(corpus, name, shared_studies))
            if corpus in self.finetuning.evaluate_on:
                pairs += [Pair(corpus, name, ("fairness",)) for name in self.variants]
        return pairs

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        models = {"finetuning.encoders": self.finetuning.encoders, "mlp_layers": [*self.mlp_layers]}
        for key, names in models.items():
            for name in names:
                entry = self.encoders.get(name)
                if entry is None or (entry.weights, entry.tap) != ("trained", "block"):
                    raise ValueError(
                        f"{key} names {name}, which is not in encoders or is a control"
                    )
        references = {"finetuning.evaluate_on": self.finetuning.evaluate_on}
        references |= {f"studies.{study}": names for study, names in self.studies.items()}
        references |= {
            f"encoders.{k}.corpora": list(v.corpora or ()) for k, v in self.encoders.items()
        }
        for key, names in references.items():
            if unknown := set(names) - set(self.corpora):
                raise ValueError(f"{key} names {min(unknown)}; list it under corpora")
        if collisions := self.variants.keys() & self.encoders.keys():
            raise ValueError(f"{min(collisions)} is also a fine-tuned variant; rename the encoder")
        if self.public and self.linked_corpora:
            raise ValueError(
                f"{self.linked_corpora[0]} is neither generated nor downloaded, and the scores of a"
                " public profile enter Git; copy the profile under a new name, without `public`"
            )
        return self
