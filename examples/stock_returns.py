"""How do the DAX's daily returns follow the FTSE's?

Usage: python stock_returns.py [FOLDER_FOR_FIGURES]
"""

import sys
from pathlib import Path

import betahat as bh

returns = bh.datasets.load("eustock")

line = bh.lm("DAX ~ FTSE", returns)
tuned = bh.ksmooth("DAX ~ FTSE", returns)
network = bh.nnet("DAX ~ FTSE", returns, hidden=4, seed=1)
print(tuned.summary())
print(bh.compare({"line": line, "kernel": tuned, "network": network}))

smooths = {f"h = {h}": bh.ksmooth("DAX ~ FTSE", returns, bandwidth=h) for h in (0.005, 0.015, 0.05)}

if len(sys.argv) > 1:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        "stocks-bandwidths": bh.plot.effect(smooths, "FTSE", interval=None),
        "stocks-models": bh.plot.effect({"line": line, "network": network}, "FTSE"),
        "stocks-tuning": bh.plot.tuning(tuned),
        "stocks-training": bh.plot.tuning(network),
        "stocks-histogram": bh.plot.histogram(line),
        "stocks-qq": bh.plot.qq(line),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png")
