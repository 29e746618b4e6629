"""Stand-ins for the original's wrappers of outside tools."""

from anytile.tilelang.contrib import nvcc as nvcc
