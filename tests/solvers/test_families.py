"""Links and distributions, against finite differences and SciPy's densities."""

import numpy as np
import pytest
from scipy import stats

from betahat.families.family import DISTRIBUTIONS, read_family
from betahat.families.links import LINKS

MEANS = np.array([0.02, 0.2, 0.45, 0.7, 0.97])
PAIRS = [(name, link) for name, one in DISTRIBUTIONS.items() if "quasi" not in name for link in one.links]


def slope(function, at):
    step = 1e-6 * np.abs(at)
    return (function(at + step) - function(at - step)) / (2 * step)


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_link_derivatives(link):
    eta = link.eta(MEANS)
    mean = link.mean(eta)
    assert mean.value == pytest.approx(MEANS, rel=1e-12)
    assert mean.complement == pytest.approx(1 - MEANS, rel=1e-12)
    assert mean.slope == pytest.approx(slope(lambda at: link.mean(at).value, eta), rel=1e-6)
    second = slope(lambda at: link.mean(at).slope, eta)
    assert link.bend(eta, mean.value) * mean.slope == pytest.approx(second, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "law", "eta"),
    [
        ("logit", stats.logistic, [-500, -40, 40, 500]),
        ("probit", stats.norm, [-35, -9, 9, 35]),
        ("cloglog", stats.gumbel_l, [-500, -40, 4, 6]),
        ("cauchit", stats.cauchy, [-1e5, 1e5]),
    ],
)
def test_both_tails_keep_their_digits(name, law, eta):
    mean = LINKS[name].mean(np.array(eta, dtype=float))
    expected = [law.cdf(eta), law.sf(eta), law.pdf(eta)]
    np.testing.assert_allclose([mean.value, mean.complement, mean.slope], expected, rtol=1e-9)


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_derivatives_of_the_deviance(name, link):
    family = read_family(name, link).before_fitting
    y = np.array([0.0, 1.0, 0.3, 0.0, 1.0]) + (0.0 if family.distribution.is_discrete else 0.1)
    eta, weights = family.link.eta(MEANS), np.arange(1.0, 6.0)

    def derivatives(at, y=y, observed=True):
        return family.derivatives(y, weights, at, family.link.mean(at), observed=observed)

    score = -weights * slope(lambda at: family.half_deviances(y, at, family.link.mean(at)), eta)
    assert derivatives(eta).score == pytest.approx(score, rel=1e-6)
    information = -slope(lambda at: derivatives(at).score, eta)
    assert derivatives(eta).information == pytest.approx(information, rel=1e-5, abs=1e-7)
    # The observed information is linear in y, so its expectation is its value at the mean.
    assert derivatives(eta, observed=False).information == pytest.approx(derivatives(eta, MEANS).information)


def test_a_row_far_on_the_wrong_side_keeps_its_deviance_and_its_pull():
    family, y, eta = read_family("binomial", None), np.array([1.0, 0.0]), np.array([-5e3, 5e3])
    mean = family.link.mean(eta)
    assert family.half_deviances(y, eta, mean) == pytest.approx([5e3, 5e3])
    assert family.derivatives(y, None, eta, mean).score == pytest.approx([1, -1])
