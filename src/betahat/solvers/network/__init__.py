"""Feed-forward neural networks, fitted by squared error on arrays."""
