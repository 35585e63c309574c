"""Layer-wise probing of speech encoders: group disparities and feature fingerprints.

The public names are imported on first use, so that importing the package is fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phonoprobe.api.corpus import align_corpus, read_corpus
    from phonoprobe.api.encoding import extract_embeddings, load_embeddings
    from phonoprobe.api.fingerprinting import (
        ArchitectureComparison,
        Fingerprint,
        compare_architectures,
        compute_fingerprint,
        probe_layers,
    )
    from phonoprobe.api.group_diagnosis import (
        GroupDiagnosis,
        compute_knn_distances,
        diagnose_groups,
    )
    from phonoprobe.audit.procedure import AuditResult, run_audit
    from phonoprobe.corpora.manifest import Manifest
    from phonoprobe.embeddings.store import Embeddings
    from phonoprobe.encoders.custom import CustomEncoder
    from phonoprobe.errors import UserError

__all__ = [
    "ArchitectureComparison", "AuditResult", "CustomEncoder", "Embeddings", "Fingerprint",
    "GroupDiagnosis", "Manifest", "UserError", "align_corpus", "compare_architectures",
    "compute_fingerprint", "compute_knn_distances", "diagnose_groups", "extract_embeddings",
    "load_embeddings", "probe_layers", "read_corpus", "run_audit",
]  # fmt: skip
# The modules that define the public names, in increasing order of import time.
_PUBLIC_MODULES = (
    "errors", "embeddings.store", "api.corpus", "api.encoding", "api.group_diagnosis",
    "audit.procedure", "api.fingerprinting", "encoders.custom",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _PUBLIC_MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
