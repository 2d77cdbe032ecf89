"""Mixed models: linear ones by REML or maximum likelihood, and others by Laplace's approximation."""
