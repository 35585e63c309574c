"""The package's public names, and the examples in docs/api.md."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import phonoprobe

ROOT = Path(__file__).parents[2]
API_PAGE = (ROOT / "docs/api.md").read_text("utf-8")


def test_public_names_resolve_and_are_documented():
    for name in phonoprobe.__all__:
        assert getattr(phonoprobe, name).__name__ == name
        assert name in API_PAGE
    assert re.match(r"\d+\.\d+", phonoprobe.__version__)
    assert not hasattr(phonoprobe, "unknown_name")


def test_importing_package_and_cli_loads_no_numerical_library():
    script = "import sys, phonoprobe.cli.app; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"corpus": 3}, "corpus must be"),
        ({"encoders": []}, "encoders is empty"),
        ({"encoders": [3]}, "encoders has 3"),
    ],
)
def test_run_audit_rejects_invalid_arguments(tmp_path, arguments, message):
    defaults = {"corpus": "corpus.csv", "encoders": "model", "by": "gender"}
    with pytest.raises(phonoprobe.UserError, match=message):
        phonoprobe.run_audit(**defaults | arguments, output_directory=tmp_path / "audit")
    assert not (tmp_path / "audit").exists()


@pytest.mark.integration
def test_documented_examples_run(user_directory, tmp_path, monkeypatch):
    table = pd.read_csv(user_directory / "my speech.csv", dtype=str).drop(
        columns=["Team", "vendor"]
    )
    table["audio"] = [user_directory / name for name in table.audio]
    table["gender"] = [("female", "male")[int(speaker) % 2] for speaker in table.speaker]
    table.to_csv(tmp_path / "recordings.csv", index=False)
    shutil.copytree(user_directory / "wav2vec2", tmp_path / "models/my-encoder")
    shutil.copyfile(ROOT / "data/results/demo/published/peaks.csv", tmp_path / "peaks.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")  # test_commands.py covers rendering with Quarto
    variables = {}
    for example in re.findall(r"```python\n(.*?)```", API_PAGE, re.DOTALL):
        exec(example, variables)
    assert set(variables["diagnosis"].summary.group) == {"female", "male"}
    assert len(variables["scores"]) == variables["embeddings"].n_layers
    assert "room" in " ".join(variables["fingerprint"].peaks.feature)
    assert set(variables["audit"].summary.encoder) == {"my-model"}
    for name in ("diagnosis.svg", "fingerprint.svg", "architectures.svg", "audit.svg"):
        assert "<text" in Path(name).read_text("utf-8")


def test_importing_run_audit_loads_no_torch():
    script = "import sys; from phonoprobe import run_audit; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
