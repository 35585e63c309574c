"""The stages that dvc.yaml and params.yaml define for each profile."""

import re
import shutil
from pathlib import Path

import pytest

from phonoprobe.config.params import load_yaml
from phonoprobe.config.profile import EncoderEntry, Profile
from phonoprobe.errors import UserError
from phonoprobe.pipeline import reproduction
from phonoprobe.pipeline.configuration import read_configuration
from phonoprobe.pipeline.matrices import write_matrices
from phonoprobe.pipeline.stage import read_profile
from phonoprobe.pipeline.stage_graph import StageGraph
from tests.project import ROOT

PROFILES = ("demo", "open", "paper")


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    for name in ("params.yaml", "dvc.yaml"):
        shutil.copyfile(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


def list_items(graph, group):
    return [stage.item for stage in graph.stages if stage.group == group]


def test_committed_generated_files_match_params():
    write_matrices(read_profile(load_yaml(Path("params.yaml"))["run"]["name"]))
    for name in ("matrices.yaml", "data/.gitignore"):
        assert Path(name).read_text() == (ROOT / name).read_text()


@pytest.mark.parametrize("name", PROFILES)
def test_every_output_is_read_or_is_a_result(name):
    assert read_configuration(name).run.name == name
    graph = StageGraph(read_profile(name))
    used = {path for stage in graph.stages for path in graph.find_upstream_outputs(stage)}
    expected = {"results", "reference"} if name == "open" else {"results"}
    assert {path.parts[1] for path in graph.producers.keys() - used} == expected
    embeddings = {path for path in graph.producers if path.parts[2] == "embeddings"}
    assert embeddings <= used


def test_paper_profile_runs_fairness_on_sonos_only():
    graph = StageGraph(read_profile("paper"))
    for group in ("group", "probe_fairness", "measure_knn", "probe_variant"):
        assert {item["c"] for item in list_items(graph, group)} == {"sonos"}
    assert len(list_items(graph, "probe_fairness")) == 6
    assert len(list_items(graph, "probe_fingerprint")) == 7 * 24
    assert len(list_items(graph, "embed")) == 6 + 7 * 24
    assert len(list_items(graph, "embed_variant")) == 6 * 4


def test_encoder_can_be_restricted_to_one_corpus():
    profile = read_profile("open")
    profile.encoders["extra"] = EncoderEntry(model="extra", corpora=("speechocean762",))
    items = [stage.item for stage in StageGraph(profile).stages if stage.item.get("e") == "extra"]
    assert [item["c"] for item in items] == ["speechocean762"] * 4


def test_mlp_layers_reach_only_the_named_encoders():
    stages = [s for s in StageGraph(read_profile("open")).stages if "--mlp" in s.definition["cmd"]]
    assert {(stage.group, stage.item["e"]) for stage in stages} == {
        ("probe_fingerprint", "wav2vec2-base"),
        ("probe_fingerprint", "parakeet-ctc"),
    }
    params = read_profile("open").model_dump() | {"mlp_layers": {"whisper-tiny-random": 2}}
    with pytest.raises(ValueError, match="mlp_layers names whisper-tiny-random"):
        Profile.model_validate(params)


def test_read_profile_rejects_copy_with_the_original_name():
    path = Path("params.yaml")
    path.write_text(path.read_text().replace("  open: &open", "  mine: &open"))
    with pytest.raises(UserError, match=r"profiles\.mine\.name is 'open'"):
        read_profile("mine")


def test_public_profile_rejects_linked_corpus():
    params = read_profile("demo").model_dump()
    with pytest.raises(ValueError, match="own is neither generated nor downloaded"):
        Profile.model_validate(params | {"corpora": ["control", "own"]})


def test_private_stages_mirror_public_stages_with_cached_outputs():
    profile = read_profile("open")
    public, private = (StageGraph(profile.model_copy(update={"public": p})) for p in (True, False))
    assert public.producers.keys() == private.producers.keys()
    for path, stage in private.producers.items():
        twin = public.producers[path]
        assert stage.dependencies == twin.dependencies
        assert stage.definition["cmd"] == twin.definition["cmd"]
        assert stage.durable_outputs == twin.durable_outputs
        is_cached = stage.group not in ("download", "copy_reference")
        assert stage.outputs[path].get("cache", True) == is_cached
        if path in twin.durable_outputs:
            assert twin.outputs[path]["cache"] is False


@pytest.mark.parametrize("name", PROFILES)
def test_aggregating_stages_read_only_durable_outputs(name):
    graph = StageGraph(read_profile(name))
    stages = [stage for stage in graph.stages if "c" not in stage.item and "e" not in stage.item]
    assert {"tabulate_fairness", "tabulate_finetuning", "describe"} <= {s.group for s in stages}
    for stage in stages:
        for path, producer in graph.find_upstream_outputs(stage).items():
            assert path in producer.durable_outputs


def test_warmed_up_heads_of_public_profile_are_kept_in_git():
    graph, path = StageGraph(read_profile("open")), Path("data/open/training/heads/wav2vec2-base")
    assert graph.producers[path].outputs[path] == {"cache": False, "persist": True}
    write_matrices(read_profile("open"))
    assert "heads" not in Path("data/.gitignore").read_text()


@pytest.mark.parametrize(("pair_count", "expected"), [(1, False), (2, True)])
def test_forced_rebuild_repeats_warm_up_only_with_all_its_runs(monkeypatch, pair_count, expected):
    monkeypatch.setattr(reproduction, "build_code_hash_files", lambda directory: {})
    monkeypatch.setattr(StageGraph, "is_outdated", lambda *_: False)
    monkeypatch.setattr(StageGraph, "is_output_intact", lambda *_: True)
    state, stage_names = reproduction.ProfileState(read_profile("demo")), []
    pairs = [pair for pair in state.pairs if pair.encoder in state.profile.variants]
    reproduction.Reproduction(state, stage_names.append, "audio").update_pairs(pairs[:pair_count])
    assert "finetune@demo-whisper-tiny-ctc" in stage_names
    assert ("warm_up@demo-whisper-tiny" in stage_names) == expected


def test_each_stage_depends_on_the_code_hash_of_its_script():
    for stage in StageGraph(read_profile("paper")).stages:
        script = re.search(r"stages/(\w+)\.py", stage.definition["cmd"])[1]
        code = [str(path) for path in stage.dependencies if path.parts[:2] == ("data", "code")]
        assert code == ([] if script == "list_files" else [f"data/code/{script}"])
