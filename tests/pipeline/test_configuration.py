"""The checks of params.yaml that span sections."""

import pytest

from phonoprobe.config.params import PARAMS_PATH, load_yaml, validate_params
from phonoprobe.errors import UserError
from phonoprobe.pipeline.configuration import Configuration
from tests.project import ROOT


def read_params_with_profile(name):
    params = load_yaml(ROOT / PARAMS_PATH)
    return params | {"run": params["profiles"][name]}


def test_variants_enter_only_the_fairness_study():
    configuration = Configuration.model_validate(read_params_with_profile("paper"))
    pairs = [pair for pair in configuration.pairs if pair.encoder in configuration.run.variants]
    assert {(pair.corpus, pair.studies) for pair in pairs} == {("sonos", ("fairness",))}
    assert len(pairs) == 6 * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoders": ["whisper-huge"]}, "names whisper-huge, which is not in encoders"),
        ({"evaluate_on": ["sonos"]}, "names sonos; list it under corpora"),
        ({"train_on": ["control"]}, "finetuning.corpora.control is missing"),
        ({"runs": []}, "or empty all four lists"),
        ({"runs": ["ctc", "ctc"]}, "runs contains duplicate entries"),
        ({"schedule": {"warm_up": {}}}, "warm_up.steps: missing"),
    ],
)
def test_configuration_rejects_invalid_finetuning(change, message):
    params = read_params_with_profile("demo")
    params["run"]["finetuning"].update(change)
    with pytest.raises(UserError, match=message):
        validate_params(params, Configuration, PARAMS_PATH)
