"""The fingerprint's probe targets for a corpus of params.yaml."""

from collections.abc import Sequence

from phonoprobe.config.params import read_params
from phonoprobe.corpora.labels import RelabelRule
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.studies.fingerprint.probe_targets import CorpusTargets, build_corpus_targets


def read_corpus_targets(
    manifest: Manifest, corpus: str, probe_columns: Sequence[str] | None
) -> CorpusTargets:
    """Return the targets under the `labels` and `accents` of `corpora.<corpus>`."""
    labels = read_params(f"corpora.{corpus}.labels", dict[str, RelabelRule])
    accents = read_params(f"corpora.{corpus}.accents", list[str])
    return build_corpus_targets(manifest, labels, accents, probe_columns or ())
