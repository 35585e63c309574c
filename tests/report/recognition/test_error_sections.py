import numpy as np
import pandas as pd
import pytest

from phonoprobe.report.recognition.error_answers import (
    build_error_geometry_section,
    build_recognition_answer_section,
)
from phonoprobe.report.recognition.error_sections import (
    build_recognition_details_section,
    build_recognition_section,
)
from phonoprobe.report.style import save_figure
from phonoprobe.studies.recognition.error_counts import select_references
from phonoprobe.studies.recognition.recognition_tables import build_recognition_results
from tests.studies.recognition.simulated_errors import SETTINGS, create_corpus, create_groups

BUILDERS = (
    build_recognition_answer_section,
    build_recognition_section,
    build_error_geometry_section,
    build_recognition_details_section,
)


def build_sections(directory, groups, **options):
    utterances, hypotheses = create_corpus(create_groups(9, 9))
    systems = {"org/old": utterances, "*new*": hypotheses[:-1]}
    references = select_references(utterances)
    results = build_recognition_results("speech", references, groups, systems, SETTINGS, **options)
    results.write_public_tables(directory)
    return [build(directory) for build in BUILDERS]


def get_text(section):
    return "\n".join(section.blocks).replace("\\", "")


def test_sections_state_the_gap_its_sources_and_the_change(tmp_path):
    groups = create_groups(9, 9)
    f1 = np.where(groups.index % 3 == 2, 0.9, 0.5)  # these speakers have the fewest errors
    geometry = groups[["variable", "speaker"]].assign(f1=f1, knn=np.nan)
    geometry = geometry.merge(pd.Series([0, 1], name="layer"), "cross")
    sections = build_sections(tmp_path, groups, baseline="org/old", geometry={"*new*": geometry})
    answer, main, correlations, details = map(get_text, sections)
    assert "More errors: g1 (+25.0 points, 1 of 2 systems)." in answer
    assert "No group is shown to get more word errors from most systems." in answer
    assert main.count("↑") == 2  # the caption, and g1 in one system
    assert "thanks added; thick → sick | TH → S (thick → sick)" in main
    assert "*new* makes more errors than old" in main
    assert "*new*" not in "".join(sections[1].blocks)
    assert "Probe F1 has a correlation of −1.00" in correlations
    assert "| accent | g1 | not decoded | 1 |" in details
    for name, plot in sections[3].figures.items():
        save_figure(plot(), tmp_path / f"{name}.svg")
    assert len(list(tmp_path.glob("*.svg"))) == 2


@pytest.mark.parametrize("sizes", [(), (3, 3), (9, 3)])
def test_recognition_section_explains_that_no_groups_are_compared(tmp_path, sizes):
    answer, *_, details = build_sections(tmp_path, create_groups(*sizes), baseline="org/old")
    assert "No two groups have enough speakers" in get_text(answer)
    assert not details.figures


def test_sections_are_empty_without_recognition_tables(tmp_path):
    assert not any(build(tmp_path).blocks for build in BUILDERS)
