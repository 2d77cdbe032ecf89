"""Firth's logistic regression: the penalised likelihood, its maximum, and fits under the same penalty."""
