"""Which edits change the code hash of which stage script."""

import shutil

import pytest

from phonoprobe.pipeline import code_hashes
from tests.project import ROOT

STATEMENT = "\nEDITED = 1\n"


@pytest.fixture
def find_changed_scripts(tmp_path, monkeypatch):
    library = tmp_path / "phonoprobe"
    shutil.copytree(ROOT / "analysis/phonoprobe", library, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(code_hashes, "SOURCE_DIRECTORY", tmp_path)

    def edit_and_compare(pattern, edit_source):
        before = code_hashes.build_code_hash_files(ROOT / "stages")
        paths = list(library.glob(pattern))
        assert paths
        for path in paths:
            path.write_text(edit_source(path.read_text()))
        after = code_hashes.build_code_hash_files(ROOT / "stages")
        return {name for name in before if before[name] != after[name]}

    return edit_and_compare


def test_code_hash_ignores_comments_and_docstrings(find_changed_scripts):
    def edit_source(source):
        return "# A comment.\n" + source.replace('"""', '"""Edited. ', 1)

    assert find_changed_scripts("**/*.py", edit_source) == set()


@pytest.mark.parametrize("pattern", ["report/**/*.py", "execution/*.py", "errors.py", "cli/*.py"])
def test_code_hash_ignores_modules_that_affect_no_result(find_changed_scripts, pattern):
    assert find_changed_scripts(pattern, lambda source: source + STATEMENT) == set()


def test_code_hash_of_solver_covers_probes_but_not_embedding(find_changed_scripts):
    changed = find_changed_scripts("probes/lbfgs.py", lambda source: source + STATEMENT)
    assert {"probe_fairness", "probe_fingerprint", "probe_baselines"} <= changed
    assert not changed & {"embed", "finetune", "warm_up", "align", "read", "group", "measure_knn"}


@pytest.mark.parametrize(
    ("pattern", "script"),
    [("encoders/adapters/*.py", "embed"), ("corpora/readers/kaldi.py", "read")],
)
def test_code_hash_covers_adapters_and_readers(find_changed_scripts, pattern, script):
    changed = find_changed_scripts(pattern, lambda source: source + STATEMENT)
    assert script in changed
    assert "probe_fairness" not in changed


def test_import_closure_follows_lazy_imports_and_reexports(tmp_path, monkeypatch):
    monkeypatch.setattr(code_hashes, "SOURCE_DIRECTORY", tmp_path)
    (package := tmp_path / "phonoprobe/package").mkdir(parents=True)
    (package / "__init__.py").write_text("from phonoprobe.package.inner import VALUE")
    (package / "inner.py").write_text("def load():\n    from phonoprobe.package import lazy")
    (package / "lazy.py").touch()
    (package / "unused.py").touch()
    closure = code_hashes.find_import_closure(["phonoprobe.package"])
    assert {name.rpartition(".")[2] for name in closure} == {"package", "inner", "lazy"}
