"""Models of a response that is a category: `multinom` and `polr`."""
