"""The smooth terms of an additive model: s, te and ti."""
