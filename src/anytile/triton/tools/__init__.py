"""Helpers for host code."""

from anytile.triton.tools import tensor_descriptor
