"""The emitter of `mma.sync`."""

from anytile.tilelang._language.mma import TensorCoreIntrinEmitter

__all__ = ["TensorCoreIntrinEmitter"]
