"""The little of TVM that kernels use: types, and functions of scalars."""

from anytile.tilelang._language.dtypes import dtype as DataType
from anytile.tilelang.tvm import tirx

tir = tirx
