"""The base of Triton's errors."""

from anytile.triton._errors import TritonError
