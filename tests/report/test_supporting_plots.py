import pytest

import betahat as bh

STATES = bh.datasets.load("states")


def test_steps():
    fit = bh.lm("Life.Exp ~ .", STATES)
    for result, name in ((bh.step(fit), "criterion"), (bh.eliminate(fit), "p_value")):
        (ax,) = bh.plot.steps(result).axes
        assert list(ax.lines[0].get_xdata()) == list(result.history[name])
        assert ax.get_yticklabels()[-1].get_text() == f"− {result.history['term'][-1]}"
    with pytest.raises(bh.BetahatError, match="no steps"):
        bh.plot.steps(bh.step(result.fit))


def test_at_chooses_the_levels_of_an_effect():
    fit, levels = bh.lm("age ~ passengerClass", bh.datasets.load("titanic")), ["3rd", "1st"]
    (ax,) = bh.plot.effect(fit, "passengerClass", at={"passengerClass": levels}).axes
    assert [label.get_text() for label in ax.get_xticklabels()] == levels
    assert ax.lines[0].get_ydata() == pytest.approx(fit.predict({"passengerClass": levels}))
