"""The CUDA dialect, which is the whole language here."""

from anytile.tilelang.cuda import language
