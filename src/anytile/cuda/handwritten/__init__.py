"""Compiles kernels whose warp roles, barriers and asynchronous work are written by hand."""
