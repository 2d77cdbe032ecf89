"""What went with a longer life in the 50 US states around 1970?

Usage: python life_expectancy.py [FOLDER_FOR_FIGURES]
"""

import sys
from pathlib import Path

import polars as pl

import betahat as bh


def show(title, result):
    print(f"\n{title}\n{'=' * len(title)}\n")
    with pl.Config(
        tbl_formatting="NOTHING",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_cell_numeric_alignment="RIGHT",
        float_precision=3,
        tbl_cols=-1,
    ):
        print(result)


states = bh.datasets.load("states")

full = bh.lm("Life.Exp ~ .", states)
show("Each of seven predictors, tested after the other six", bh.drop1(full))

show("Backward elimination at the 10% level", bh.eliminate(full, alpha=0.1).history)
show("Stepwise search by AIC", bh.step(full).history)
subsets = bh.regsubsets("Life.Exp ~ .", states)
show("The best subset of each size", subsets)
lasso = bh.cv_glmnet("Life.Exp ~ .", states, seed=1)
show("The lasso", lasso)

fit = full.update(". ~ . - Income - Illiteracy - Area")
show("The model without the three weakest", fit.summary())
show("Dropping all three together loses almost nothing", bh.anova(fit, full))

curved = fit.update(". ~ . - Murder + ns(Murder, df = 3)")
show("A spline in the murder rate does no better than a line", bh.anova(fit, curved))

influence = fit.augment().sort("cooksd", descending=True).head(3)
show(
    "The three most influential states",
    influence.select("Population", "Murder", "Frost", "Life.Exp", "fitted", "hat", "cooksd"),
)

typical = states.select(pl.col("Population", "HS.Grad", "Frost").median())
new = pl.DataFrame({"Murder": [2, 7, 12]}).join(typical, how="cross")
show(
    "95% prediction intervals for a median state, by murders per 100,000 people",
    new.select("Murder").hstack(fit.interval(new, kind="prediction")),
)

print("\nThese are associations between states, and the p-values ignore that the data chose the model.")

if len(sys.argv) > 1:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        "states-diagnostics": bh.plot.diagnostics(fit),
        "states-effects": bh.plot.effects(fit),
        "states-subsets": bh.plot.subsets(subsets),
        "states-path": bh.plot.path(lasso.path, standardize=True),
        "states-cross-validation": bh.plot.path(lasso),
        "states-added-variable": bh.plot.added_variable(fit, "Murder"),
        "states-partial-residuals": bh.plot.partial_residuals(fit, "Frost"),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png")
