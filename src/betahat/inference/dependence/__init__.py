"""How the response depends on one predictor, given the others."""
