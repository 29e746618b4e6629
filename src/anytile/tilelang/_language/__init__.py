"""What kernels call: the names of `tilelang.language`, which trace to a tree of statements."""
