"""The elastic net on standardised columns, of which the first is the constant.

Start at `follow.py`, which chooses the method. Throughout, `b` holds coefficients, with a row for each lambda
if there are several, and a *score* is minus the loss's gradient.
"""
