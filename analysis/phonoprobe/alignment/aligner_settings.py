"""The `alignment` section of params.yaml."""

from typing import Literal, Self

from phonoprobe.config.params import Settings

Aligner = Literal["pocketsphinx", "mfa"]


class MfaModels(Settings):
    """Each field is a file path, or the name of a model that `mfa model download` has saved."""

    acoustic: str
    dictionary: str


class AlignmentSettings(Settings):
    """`transcriber` and `verifier` are Whisper checkpoints: model hub names or directories."""

    transcriber: str
    verifier: str = "openai/whisper-tiny"
    mfa: MfaModels
    mfa_by_corpus: dict[str, MfaModels]

    def resolve_for_corpus(self, corpus: str) -> Self:
        """Return a copy whose `mfa` is `mfa_by_corpus[corpus]`, if that entry exists."""
        return self.model_copy(update={"mfa": self.mfa_by_corpus.get(corpus, self.mfa)})
