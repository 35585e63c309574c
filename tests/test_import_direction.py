"""Every module of the library imports only from its own layer and those below it."""

from collections import Counter

import pytest

from phonoprobe.pipeline.code_hashes import SOURCE_DIRECTORY, list_imported_modules

# From the top down. Packages in one set never import each other.
LAYERS = [
    {"cli"},
    {"__init__"},
    {"audit"},
    {"api"},
    {"pipeline"},
    {"report"},
    {"studies.claims"},
    {"studies.finetuning_effects"},
    {"studies.recognition", "studies.fairness", "studies.fingerprint"},
    {"studies.statistics", "studies.__init__"},
    {"finetuning"},
    {"probes"},
    {"embeddings"},
    {"encoders"},
    {"alignment"},
    {"corpora"},
    {"execution"},
    {"config"},
    {"io"},
    {"audio", "text"},
    {"errors"},
]
DEPTHS = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
PACKAGE_DIRECTORY = SOURCE_DIRECTORY / "phonoprobe"
MODULES = {
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts): path
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
}


def get_package(module):
    parts = [*module.split(".")[1:], "__init__"]
    return ".".join(parts[:2]) if parts[0] == "studies" else parts[0]


@pytest.mark.parametrize("module", MODULES)
def test_module_imports_only_lower_layers(module):
    package = get_package(module)
    assert package in DEPTHS
    for imported in list_imported_modules(MODULES[module].read_bytes()):
        other = get_package(imported)
        assert other == package or DEPTHS[other] > DEPTHS[package], f"{module} imports {imported}"


def test_module_file_names_are_unique():
    counts = Counter(path.name for path in MODULES.values() if path.name != "__init__.py")
    assert [name for name, count in counts.items() if count > 1] == []
