"""Messages name flags, and not Python's arguments."""

import re
from pathlib import Path

import pytest

SAVE = ("fit", "titanic.csv", "survived ~ sex", "--family", "binomial", "--save", "m.json")
LINE = ("fit", "states.csv", "Life.Exp ~ Murder")
CURVE = ("fit", "states.csv", "Life.Exp ~ a * Murder", "--model", "nls")


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        (("fit", "states.csv", "Life.Exp ~ mine(Murder)"), 1, "functions need Python"),
        (("fit", "states.csv", "Life.Exp ~ a * mine(a)", "--model", "nls", "--start", "a=1"), 1, "Python"),
        ((*LINE, "--family", "poisson"), 0, "use --family quasipoisson."),
        ((*LINE, "--cluster", "Frost", "--vcov", "HC3"), 1, "With --cluster, --vcov may be"),
        (("fit", "states.csv", "Life.Exp ~ I(Murder > 15)", "--vcov", "HC3"), 0, "Use --vcov HC1."),
        (("fit", "titanic.csv", "survived ~ age", "--model", "nnet"), 1, "--output logistic"),
        (("fit", "states.csv", "I(Murder > 7) ~ Murder", "--family", "binomial"), 0, "betahat anova"),
        (CURVE, 1, "as in --start a=1."),
        ((*CURVE, "--start", "a=1,b=2"), 1, "--start names 'b'"),
        (("anova", "states.csv", "Life.Exp ~ Murder + I(2 * Murder)", "--type", "3"), 1, "Use --type 2."),
        (("select", "states.csv", "Frost ~ Murder", "--family", "quasipoisson"), 1, "--method eliminate"),
        (("fit", "states.csv", "Life.Exp ~ Murder", "--model", "nnet", "--stream"), 1, "Gaussian lasso"),
        (("predict", "m.json", "titanic.csv", "--interval", "prediction"), 1, "--interval confidence"),
        (("predict", "m.json", "titanic.csv", "--back-transform"), 1, "--back-transform undoes"),
        (("predict", "titanic.csv", "m.json"), 1, "The model comes first"),
        (("predict", "m", "titanic.csv"), 1, "m cannot be read"),
    ],
)
def test_a_remedy_is_a_flag(run, command, status, words):
    if "m.json" in command:
        run(*SAVE)
    message = run(*command, status=status).err
    assert words in message
    assert not re.search(r"\w=[\"{.,]|\w\(\)|bh\.", message)


def test_a_report_gives_a_reworded_warning_once(run):
    run("fit", "states.csv", "I(Murder > 7) ~ Murder", "--family", "binomial", "--report", "r.html")
    assert Path("r.html").read_text(encoding="utf-8").count("To get finite ones") == 1
