"""The format of the metadata of `T.gemm_sp`."""

from anytile.tilelang._language.sparse import GROUP_CONFIG, get_e_factor, get_e_replicate_factor

__all__ = ["GROUP_CONFIG", "get_e_factor", "get_e_replicate_factor"]
