"""How does birth weight depend on the length of the pregnancy, and on the mother's habits?

The CSV file needs the columns weight, gestationalAge, age, children, coffee, smoking and alcohol.

Usage: python birth_weight.py BIRTHS.csv [FOLDER_FOR_FIGURES]
"""

import sys
from pathlib import Path

import polars as pl

import betahat as bh

if len(sys.argv) < 2:
    sys.exit(__doc__)
groups = ["children", "coffee", "smoking"]
births = pl.read_csv(sys.argv[1], schema_overrides=dict.fromkeys(groups, pl.String), null_values="NA")

growth = bh.nls("weight ~ SSfpl(gestationalAge, low, high, middle, scale)", births)
print(growth.summary())

straight = bh.lm("weight ~ gestationalAge + age + children + coffee + smoking + alcohol", births)
curved = straight.update(". ~ . - gestationalAge + ns(gestationalAge, knots = c(38, 40, 42))")
print("\nA spline in the weeks of pregnancy against a line", bh.anova(straight, curved), sep="\n")
print("Weight and alcohol, given the rest", bh.dependence(curved, "alcohol"), sep="\n")

habits = {"coffee": ["1", "3"], "smoking": ["1", "3"]}

if len(sys.argv) > 2:
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        "births-growth": bh.plot.effect(growth, "gestationalAge", data="boxes"),
        "births-diagnostics": bh.plot.diagnostics(curved),
        "births-residuals": bh.plot.residuals(straight, "gestationalAge"),
        "births-habits": bh.plot.effect(
            curved, "gestationalAge", by="coffee", facet="smoking", at=habits, data=None, xlim=(25, 47)
        ),
        "births-predictions": bh.plot.effect(
            curved, "gestationalAge", facet="coffee ~ children + smoking", interval="prediction"
        ),
        "births-dependence": bh.plot.partial_dependence(curved, ["gestationalAge", "age"]),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png")
