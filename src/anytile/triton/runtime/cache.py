"""The key by which other programs' caches know this compiler."""

from anytile.triton._host.backends import triton_key
