"""Functions of a fit's predictions: marginal means, their contrasts, and slopes."""
