"""Plain kernels against the best that experts wrote by hand: cuBLAS, and PyTorch's attention."""
