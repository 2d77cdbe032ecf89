"""How does the size of a claim grow with the sum insured, in each trade group?

The CSV file needs the columns claims, sum and grp.

Usage: python insurance_claims.py CLAIMS.csv [FOLDER_FOR_FIGURES]
"""

import sys
from pathlib import Path

import polars as pl

import betahat as bh

if len(sys.argv) < 2:
    sys.exit(__doc__)
claims = pl.read_csv(sys.argv[1], schema_overrides={"grp": pl.String})

spline = "ns(log(sum), knots = c(13, 15, 17, 19))"
straight = bh.lm("log(claims) ~ log(sum) + grp", claims)
additive = bh.lm(f"log(claims) ~ {spline} + grp", claims)
crossed = bh.lm(f"log(claims) ~ {spline} * grp", claims)
print("A line, one curve, and a curve for each group", bh.anova(straight, additive, crossed), sep="\n")

# Penalising only the interaction pulls each group's curve toward the common one.
penalty = {crossed.terms[-1]: 1}
shrunk = {
    f"λ = {lam}": bh.penalized(crossed.formula, claims, penalty=penalty, lam=lam) for lam in (0, 0.1, 1, 10)
}
tuned = bh.penalized(crossed.formula, claims, penalty=penalty, lam="gcv")
print(bh.compare({"additive": additive, "crossed": crossed, "penalised": tuned}))

if len(sys.argv) > 2:
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    by_group = {"facet": ". ~ grp", "ylim": (100, 1e6)}
    figures = {
        "claims-polynomials": bh.plot.basis("poly(log(sum), 5)", claims),
        "claims-b-splines": bh.plot.basis("bs(log(sum), knots = c(14, 18))", claims),
        "claims-natural-splines": bh.plot.basis(spline, claims),
        "claims-residuals": bh.plot.residuals(additive, "sum"),
        "claims-histogram": bh.plot.histogram(additive),
        "claims-qq": bh.plot.qq(additive),
        "claims-fits": bh.plot.effect({"additive": additive, "crossed": crossed}, "sum", **by_group),
        "claims-penalties": bh.plot.effect(shrunk | {"additive": additive}, "sum", interval=None, **by_group),
        "claims-tuning": bh.plot.tuning(tuned),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png")
