"""The cases. Each suite has `cases(device, shrink)`, and its kernels run under real Triton too."""
