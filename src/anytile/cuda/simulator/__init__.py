"""Runs per-thread programs on the host, so that the CUDA target can be tested with no GPU."""
