"""TileLang 0.1.16, with no TVM. `anytile run` gives this package the name `tilelang`."""

from anytile.tilelang import (
    autotuner,
    carver,
    contrib,
    cuda,
    engine,
    language,
    layout,
    math,
    profiler,
    testing,
    tvm,
    utils,
)
from anytile.tilelang._host.autotuner import autotune
from anytile.tilelang._host.profiler import Profiler, TensorSupplyType
from anytile.tilelang._host.settings import disable_cache, enable_cache, set_log_level
from anytile.tilelang._language.dtypes import dtype as DataType
from anytile.tilelang.jit import JITKernel, compile, jit, par_compile
from anytile.tilelang.layout import Fragment, Layout
from anytile.tilelang.math import cdiv, next_power_of_2
from anytile.tilelang.transform import PassConfigKey

__version__ = "0.1.16"
