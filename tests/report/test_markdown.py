import pytest

from phonoprobe.report.markdown import (
    format_interval,
    format_number,
    format_truncated_list,
    paginate_items,
)

NAN = float("nan")


def test_format_number_uses_unicode_minus_and_no_negative_zero():
    assert [format_number(value, "+.1f") for value in (-1, -0.01, NAN)] == ["−1.0", "+0.0", "–"]


def test_format_interval_omits_missing_bounds():
    assert format_interval(0.5, NAN, NAN, ".1f") == "0.5"


def test_format_truncated_list_counts_omitted_items():
    assert format_truncated_list(list("abcde"), 2) == "a, b and 3 more"
    assert format_truncated_list(list("ab"), 2) == "a and b"


@pytest.mark.parametrize(
    ("items", "expected"), [("", []), ("abc", ["abc"]), ("abcdefg", ["ab", "cd", "efg"])]
)
def test_paginate_items_balances_pages(items, expected):
    assert ["".join(page) for page in paginate_items(list(items), 3)] == expected
