"""Threads, kernels, progress, text and files: what any numerical library needs."""
