"""The audit's step cache and lock."""

import os

import pytest

from phonoprobe.audit.workspace import lock_workspace, run_cached_step
from phonoprobe.errors import UserError


def copy_text(directory, source, suffix, calls):
    calls.append(os.environ["PHONOPROBE_CODE_HASH"])
    directory.mkdir()
    (directory / "text").write_text(source.read_text() + suffix)


def copy_uppercase_text(directory, source, suffix, calls):
    copy_text(directory, source, suffix.upper(), calls)


def test_run_cached_step_reruns_only_if_input_setting_or_code_changes(tmp_path):
    source, output, calls = tmp_path / "source", tmp_path / "output", []
    for step, content, suffix, expected_count, expected_text in [
        (copy_text, "a", "x", 1, "ax"),
        (copy_text, "a", "x", 1, "ax"),
        (copy_text, "b", "x", 2, "bx"),
        (copy_text, "b", "y", 3, "by"),
        (copy_uppercase_text, "b", "y", 4, "bY"),
    ]:
        source.write_text(content)
        run_cached_step(step, output, source, suffix, calls=calls)
        assert (len(calls), (output / "text").read_text()) == (expected_count, expected_text)
    assert calls[0] == calls[2] != calls[3]
    assert "PHONOPROBE_CODE_HASH" not in os.environ


def test_run_cached_step_keeps_previous_output_if_step_fails(tmp_path):
    source, output, calls = tmp_path / "source", tmp_path / "output", []
    source.write_text("a")
    run_cached_step(copy_text, output, source, "x", calls=calls)
    with pytest.raises(TypeError):
        run_cached_step(copy_text, output, source, None, calls=calls)
    assert (output / "text").read_text() == "ax"
    run_cached_step(copy_text, output, source, "y", calls=calls)
    assert (output / "text").read_text() == "ay"


def test_lock_workspace_rejects_concurrent_audit(tmp_path):
    with (
        lock_workspace(tmp_path),
        pytest.raises(UserError, match="Another audit"),
        lock_workspace(tmp_path),
    ):
        pass
