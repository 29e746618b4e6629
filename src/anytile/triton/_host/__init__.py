"""What host code calls: launching, autotuning, timing and device queries."""
