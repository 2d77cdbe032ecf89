from pathlib import Path

import polars as pl

# Simulated. Three firms have one row each, and one has no count above zero. Firms lie within states.
FIRMS = pl.read_csv(Path(__file__).with_name("firms.csv"))
IN_R = 'read.csv("../panel/firms.csv")'
