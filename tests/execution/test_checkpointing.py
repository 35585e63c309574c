import pandas as pd

from phonoprobe.execution import checkpointing
from phonoprobe.execution.checkpointing import CODE_HASH_VARIABLE, hash_inputs


def test_hash_inputs_uses_code_hash_variable_instead_of_sources(monkeypatch):
    def compute_hash(code_hash, source_hash):
        monkeypatch.setenv(CODE_HASH_VARIABLE, code_hash)
        if not code_hash:
            monkeypatch.delenv(CODE_HASH_VARIABLE)
        monkeypatch.setattr(checkpointing, "hash_library_sources", lambda: source_hash)
        return hash_inputs("input")

    assert compute_hash("step 1", "sources 1") == compute_hash("step 1", "sources 2")
    assert compute_hash("step 1", "sources 1") != compute_hash("step 2", "sources 1")
    assert compute_hash("", "sources 1") != compute_hash("", "sources 2")


def test_hash_inputs_depends_on_every_cell_and_column_name():
    table = pd.DataFrame({"a": range(1000)})
    edited = table.assign(a=table.a.where(table.a != 500, -1))
    tables = [table, edited, table.rename(columns={"a": "b"})]
    assert len({hash_inputs(variant) for variant in tables}) == 3
    assert hash_inputs(table.copy()) == hash_inputs(table)
