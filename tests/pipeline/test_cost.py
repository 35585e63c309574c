"""The estimate of time and disk space."""

import pytest

from phonoprobe.config.params import load_yaml
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.preflight.cost import estimate_pair_costs
from phonoprobe.pipeline.preflight.readiness import PreflightResult
from tests.project import ROOT


def test_estimate_pair_costs_covers_corpus_before_download(tmp_path):
    params = load_yaml(ROOT / "params.yaml")
    params["run"] = profile = params["profiles"]["open"]
    profile.update(encoders={"one": "one"}, mlp_layers={})
    profile["finetuning"] |= {"train_on": [], "evaluate_on": [], "encoders": [], "runs": []}
    configuration = Configuration.model_validate(params)
    model_config = {"model_type": "whisper", "encoder_layers": 24, "d_model": 1000}
    preflight = PreflightResult(checkpoints={"one": Checkpoint("one", "", model_config, ())})
    paths = ProfilePaths(tmp_path, "open")
    costs = estimate_pair_costs(configuration, preflight, paths, configuration.pairs)
    hours = sum(params["sources"][corpus]["holds"]["hours"] for corpus in profile["corpora"])
    sample_size = params["embedding"]["frames"] + params["embedding"]["phones"]
    row_count = hours * 3600 * 8 + len(profile["corpora"]) * sample_size
    byte_count = sum(cost.byte_count for cost in costs.values())
    assert byte_count == pytest.approx(row_count * 25 * 1000, rel=0.1)
