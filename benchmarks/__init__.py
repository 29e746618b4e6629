"""Checks the workloads and times them beside PyTorch, a plain copy and real Triton."""
