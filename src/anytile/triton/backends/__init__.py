"""The description of a device."""

from anytile.triton.backends import compiler
