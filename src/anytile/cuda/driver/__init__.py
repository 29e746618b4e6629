"""Loads and launches compiled kernels through NVIDIA's driver."""
