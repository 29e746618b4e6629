"""The element types."""

from anytile.tilelang._language.dtypes import DTYPES, dtype

__all__ = ["dtype", *DTYPES]

globals().update(DTYPES)


class _Names(dict[object, dtype]):
    """It finds PyTorch's types without importing PyTorch."""

    def __missing__(self, key: object) -> dtype:
        return dtype(key)


_TORCH_DTYPE_TO_STR = _Names()  # The original's examples import it.
