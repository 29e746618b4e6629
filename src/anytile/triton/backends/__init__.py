"""The description of a device. Libraries look in `backends` for exactly one active driver."""

from anytile.triton._host.backends import Backend, BaseBackend, backends
from anytile.triton.backends import compiler
