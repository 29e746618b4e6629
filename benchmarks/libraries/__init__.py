"""Other people's kernels, under anytile and under their own compilers."""
