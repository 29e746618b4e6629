"""What host code calls: compiling, launching, autotuning and profiling."""
