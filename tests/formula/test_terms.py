"""The operators of a formula, and `update`, against R's `terms`."""

import pytest
from r_answers import DATA

import betahat as bh
from betahat.formula.reading import read_terms, update_terms

COLUMNS = tuple(DATA.columns)


def described(terms):
    return {"labels": list(terms.labels), "intercept": terms.intercept}


def described_in_r(formula):
    return (
        f"t <- terms({formula}, data = d); "
        'list(labels = I(attr(t, "term.labels")), intercept = attr(t, "intercept") == 1)'
    )


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ 1", "y ~ 0", "y ~ x - 1", "y ~ -1 + x", "y ~ 0 + x + 1", "y ~ x - 0", "y ~ x - (z - 1)"),
        *("y ~ x + z + x", "y ~ x:z + z + x", "y ~ z:x + x:z", "y ~ x:x", "y ~ x - z", "y ~ x - x + x"),
        *("y ~ x * z * g", "y ~ x * z * g - x:z:g", "y ~ (x + z):(g + h)", "y ~ (x + z) * (g + h)"),
        *("y ~ g/x", "y ~ g/h/x", "y ~ (g + h)/x", "y ~ g/(x + z)", "y ~ g * h/x", "y ~ g/x * z"),
        *("y ~ x %in% g", "y ~ (x + z) %in% (g + h)", "y ~ g + x %in% g:h", "y ~ x * z %in% g"),
        *("y ~ (x + z + g + h)^2", "y ~ (x + z + g)^5", "y ~ (x + g:h + z)^2 - x:z", "y ~ (x + z)^2:g"),
        *("y ~ .", "log(y) ~ . - x", "I(y/x) ~ .", "y ~ x:. + z", "y ~ a.b * `my var`", "y ~ `x` + x"),
        *("y ~ x + offset(z)", "~ x + g", "y ~\n x +\n z"),
        "y ~ I(x^2)+I( x*z )+I(x/z)+I(-x)+I((x+z)-1)+I(x%%2)+I(x%/%2)+I(k%in%1:3)+I(x>1&!flag|z<=0)",
        "y ~ I(x+1e5)+I(x+100000)+I(x+123456)+I(x+0.0001)+I(x+.50)+I(x+1e-3)+I(g=='a')+ns(x,df=3)",
    ],
)
def test_terms(r, formula):
    assert described(read_terms(formula, COLUMNS)) == r(described_in_r(formula))


@pytest.mark.parametrize("old", ["y ~ x * g + z", "log(y) ~ 0 + g + I(x > 5)"])
@pytest.mark.parametrize(
    "new", [". ~ . - z", "~ . + h", ". ~ . - x:g", ". ~ . * h", ". ~ .^2", ". ~ . - 1", ". ~ . + 1", "w ~ h"]
)
def test_update(r, old, new):
    terms = update_terms(read_terms(old, COLUMNS), new)
    assert described(terms) == r(described_in_r(f"update({old}, {new})"))


def test_a_sum_of_many_terms_is_not_deep():
    names = tuple(f"x{j}" for j in range(3000))
    assert read_terms("y ~ " + " + ".join(names), names).labels == names


def test_expansion_has_a_limit():
    with pytest.raises(bh.FormulaError, match=r"limit of [\d,]+ terms"):
        read_terms("y ~ .^10", tuple(f"x{j}" for j in range(40)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ 2 * x", r"I\("),
        ("y ~ (x + z)^g", "whole number"),
        ("y ~ x + (1 | g)", "needs lmer or glmer"),
        ("y ~ x | g", "Only lm and glm take absorbed effects"),
        ("y ~ x | g | h", "a bar too many"),
        ("y ~ g:offset(x)", "offset"),
    ],
)
def test_meaningless_terms_are_refused(formula, message):
    with pytest.raises(bh.FormulaError, match=message):
        read_terms(formula, COLUMNS)


@pytest.mark.parametrize(("formula", "message"), [("y ~ x^2", r"I\(x\^2\)"), ("y ~ x + y", "response y")])
def test_likely_slips_warn(formula, message):
    with pytest.warns(bh.BetahatWarning, match=message):
        assert read_terms(formula, COLUMNS).labels == ("x",)
