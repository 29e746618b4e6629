"""Kept for libraries that import it."""

from anytile.triton._host.driver import set_allocator


class NullAllocator:
    """What is in place until `set_allocator` is called."""
