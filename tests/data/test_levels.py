"""The names and order of a factor's levels."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import betahat as bh


def levels(values, term="g"):
    matrix = bh.model_matrix(f"~ 0 + {term}", {"g": values})
    return [name.removeprefix(term) for name in matrix.columns]


@pytest.mark.parametrize(
    "words",
    [
        ["b", "B", "á", "A", "a", "Á", "ab", "Ab", "aB", "z", "Z"],
        ["10", "9", "1st", "-1", "1.5", "1,5", "<5", ">5", "5+", "(5]", "[5)", "_x", ".x", "$", "%", "x"],
        ["New York", "Newark", "new-york", "New_York", "NewYork", "New  York", "O'Neil", "ONeil"],
        ["côte", "coté", "cote", "côté", "Øre", "ore", "öre", "Straße", "Strasse", "ñu", "nu", "æon", "afar"],
        ["β", "α", "Я", "б", "z", "東", "1"],
    ],
    ids=["case", "punctuation", "spaces", "accents", "scripts"],
)
def test_text_sorts_as_in_r(r, words):
    assert levels(words) == r(f"levels(factor(c({json.dumps(words, ensure_ascii=False)[1:-1]})))")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10, 9, -1, 100000], ["-1", "9", "10", "100000"]),
        ([10.0, 0.5, 1e5, None], ["0.5", "10", "100000"]),
        ([2**60 + 1, 2**60], [str(2**60), str(2**60 + 1)]),
    ],
)
def test_numbers_sort_as_numbers(values, expected):
    assert levels(values, "factor(g)") == expected


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(pd.Categorical(["hi", "lo", "mid"], ["lo", "unused", "mid", "hi"])),
        pd.Categorical(["hi", "lo", "mid"], ["lo", "unused", "mid", "hi"]),
        pl.Series(["hi", "lo", "mid"], dtype=pl.Enum(["lo", "unused", "mid", "hi"])),
        pa.DictionaryArray.from_arrays([3, 0, 2], ["lo", "unused", "mid", "hi"]),
    ],
    ids=["pandas series", "pandas array", "polars", "pyarrow"],
)
def test_a_categorical_keeps_its_order_without_unused_levels(values):
    assert levels(values) == ["lo", "mid", "hi"]


def test_an_ordered_categorical_is_coded_by_polynomials():
    data = pd.DataFrame({"g": pd.Categorical(["hi", "lo", "mid"], ["lo", "mid", "hi"], ordered=True)})
    matrix = bh.model_matrix("~ g", data)
    assert list(matrix) == ["(Intercept)", "g.L", "g.Q"]
    assert list(matrix["g.L"]) == pytest.approx([0.5**0.5, -(0.5**0.5), 0])


def test_a_level_seen_only_in_the_last_row_is_kept():
    assert levels(["a", "b"] * 5000 + ["c"]) == ["a", "b", "c"]
