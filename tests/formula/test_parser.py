import pytest
from r_answers import DATA

import betahat as bh


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y ~ x + ", "* z"),
        ("y ~ log(x", ""),
        ("y ~ x", ")"),
        ("y ~ my ", "var"),
        ("y ~ d", "$x"),
        ("y ~ I(g == ", "'a)"),
        ("y ~ x ", "~ z"),
        ("y ~ I(1 < x ", "< 3)"),
        ("y + x", ""),
    ],
)
def test_a_syntax_error_points_at_the_place(before, after):
    with pytest.raises(bh.FormulaError, match=f"character {len(before) + 1} ") as caught:
        bh.lm(before + after, DATA)
    *_, shown, caret = str(caught.value).splitlines()
    assert shown[caret.index("^") :] == after


@pytest.mark.parametrize(
    "deep",
    ["(" * 5000 + "x" + ")" * 5000, "abs(" * 5000 + "x" + ")" * 5000, "-" * 5000 + "x", "x" + ":x" * 5000],
    ids=["parentheses", "calls", "signs", "chain"],
)
def test_nesting_has_a_limit(deep):
    with pytest.raises(bh.FormulaError, match=r"limit of \d+ levels"):
        bh.lm(f"y ~ {deep}", DATA)


def test_nesting_within_the_limit_works():
    matrix = bh.model_matrix("~ 0 + " + "abs(" * 90 + "x" + ")" * 90, DATA)
    assert matrix.to_series().to_list() == DATA["x"].to_list()


@pytest.mark.parametrize("code", ["eval('x')", "print(x)", "__import__('math')", "np.load('x')", "x.sum()"])
def test_a_formula_cannot_reach_python(code):
    with pytest.raises(bh.FormulaError, match="no function named"):
        bh.lm(f"y ~ {code}", DATA)
