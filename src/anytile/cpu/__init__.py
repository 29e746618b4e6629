"""Private. The CPU target: lowers tile IR to loops over vectors, and runs them on threads."""

from anytile.cpu.backend import Backend
from anytile.cpu.launch import Binary
from anytile.cpu.linker import ROUTINES
from anytile.cpu.target import Target
