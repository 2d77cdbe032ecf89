"""Questions asked of fitted models."""
