"""The key by which other programs' caches know this compiler, and a folder for their files."""

from anytile.triton import knobs
from anytile.triton._host.backends import triton_key
from anytile.triton._host.file_cache import FileCacheManager, get_cache_manager

CacheManager = FileCacheManager
