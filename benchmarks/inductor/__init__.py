"""The kernels that `torch.compile` writes for whole models, under anytile and under Triton."""
