"""What kernels call: the types, operators and functions of `cuda.tile`."""
