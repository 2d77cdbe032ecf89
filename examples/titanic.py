"""Who survived the Titanic?

Usage: python titanic.py [FOLDER_FOR_FIGURES]
"""

import sys
from pathlib import Path

import betahat as bh

passengers = bh.datasets.load("titanic")

additive = bh.glm("survived ~ sex + passengerClass + age", passengers, "binomial")
print(additive.summary())

crossed = additive.update(". ~ sex * passengerClass * age")
curved = additive.update(". ~ sex * passengerClass + sex * ns(age, df = 3)")
print("\nEach term of the model with interactions, after those above it", bh.anova(crossed), sep="\n")
print(bh.compare({"additive": additive, "crossed": crossed, "curved": curved}))

if len(sys.argv) > 1:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        "titanic-binned": bh.plot.binned("survived ~ age + sex", passengers, width=10),
        "titanic-coefficients": bh.plot.coefficients(additive),
        "titanic-residuals": bh.plot.residuals(additive),
        "titanic-simulated": bh.plot.simulated_residuals(additive, seed=1),
        "titanic-basis": bh.plot.basis("ns(age, df = 3)", passengers),
        "titanic-effect": bh.plot.effect(curved, "age", by="sex", facet="passengerClass"),
        "titanic-dependence": bh.plot.partial_dependence(curved, "age"),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png")
