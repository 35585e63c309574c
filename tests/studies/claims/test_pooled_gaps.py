import numpy as np
import pandas as pd
import pytest
from scipy import stats

from phonoprobe.studies.claims.pooled_gaps import build_pooled_gaps
from phonoprobe.studies.fairness.diagnosis_rule import PARTS
from tests.studies.claims.fake_results import COMPARISON, create_fake_results

STANDARD_ERROR = 0.01 / stats.norm.ppf(0.975)  # of each encoder's gap in the fake results


def pool_fake_results(influences=None, **options):
    results = create_fake_results(**options)
    tables = {"summary": results["summary"], "encoders": results["inputs"]["encoders"]}
    tables["encoders"] = tables["encoders"].replace("", None)
    if influences is not None:
        tables["part_influences"] = pd.DataFrame(
            COMPARISON
            | {"encoder": f"e{encoder}", "group": "hindi", "speaker": speaker}
            | dict.fromkeys(PARTS, STANDARD_ERROR * value)
            for (encoder, speaker), value in np.ndenumerate(influences)
        )
    return build_pooled_gaps(tables)


def test_build_pooled_gaps_averages_released_encoders():
    (row,) = pool_fake_results(transformers=3, variants=2).itertuples()
    assert (row.group, row.reference, row.encoders) == ("hindi", "english", 3)
    assert row.f1_difference == pytest.approx(-0.051)
    assert row.f1_difference_bias + row.f1_difference_variance == pytest.approx(-0.051)
    assert row.f1_difference_high - row.f1_difference == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("influences", "half_width"), [(np.eye(4), 0.005), (np.ones((4, 1)), 0.01)]
)
def test_pooling_narrows_interval_only_for_independent_errors(influences, half_width):
    (row,) = pool_fake_results(influences, transformers=4).itertuples()
    assert row.f1_difference_high - row.f1_difference == pytest.approx(half_width)
