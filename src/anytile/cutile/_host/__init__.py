"""What host code calls: defining and launching kernels."""
