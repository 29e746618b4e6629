"""Kernels that each store one thing that they depend on. `test_traces.py` runs this program.

Its own text stays the same. Its argument, N, and the files beside it change between runs.
"""

import collections
import dataclasses
import enum
import functools
import json
import math
import os
import pathlib
import sys
import types

import numpy as np

import anytile.cutile as ct
import anytile.tilelang.language as T
import anytile.triton.language as tl
from anytile import dialects, runtime, tilelang, triton
from anytile.tilelang._language import functions, scheduler

sys.path.insert(0, os.getcwd())
import edited

N = int(sys.argv[1])
os.environ["EDITED_NUMBER"] = str(N)
results, traced = {}, set()


def case(*constants, dtype=np.float32):
    def run(function):
        out = np.zeros(1, dtype)
        triton.jit(function)[(1,)](out, *constants)
        results[function.__name__] = out.item()

    return run


def build(kernel, *args, real=runtime.Kernel._build):
    traced.add(kernel.name)
    return real(kernel, *args)


runtime.Kernel._build = build

WRAPPED, TABLE, NESTED = tl.constexpr(N), [0, N], {"a": (0, {"b": N})}
ONE, ZERO = [1, 1.0][N - 1], [0.0, -0.0][N - 1]
DTYPE, ROUND, MODULE = [(tl.int8, tl.floor, tl), (tl.float16, tl.ceil, edited)][N - 1]
FIRST = [0]
SECOND = FIRST if N == 1 else [0]
SETTINGS = types.SimpleNamespace(inner=types.SimpleNamespace(number=N))
Mode = enum.Enum("Mode", {"A": N})
Pair = collections.namedtuple("Pair", ["a", "b"] if N == 1 else ["b", "a"])
ARRAY, LOG = np.array([N]), []
fallback = N
if N == 2:
    abs = lambda x: 2  # noqa: E731


class Constants:
    number = N


@dataclasses.dataclass(frozen=True)
class Computed:
    @property
    def number(self):
        return int(os.environ["EDITED_NUMBER"])


COMPUTED = Computed()


@triton.jit
def with_default(x=N):
    return x


@triton.jit
def rewritten():
    return 0


rewritten._unsafe_update_src(f"def rewritten():\n    return {N}\n")


@triton.jit
def marked():
    return 0


marked.number = N


@triton.constexpr_function
def of_constants():
    return int(math.log2(2**N))


@triton.constexpr_function
def of_environment():
    return int(os.environ["EDITED_NUMBER"])


def of_file():
    with open("number.txt") as file:
        return int(file.read())


def of_import():
    import edited

    return edited.NUMBER


@functools.cache
def of_library():
    return json.loads(pathlib.Path("number.txt").read_text())


PARTIAL = functools.partial(max, N)


@case()
def a_global(out):
    tl.store(out, N)


@case()
def a_constexpr(out):
    tl.store(out, WRAPPED)


@case()
def an_item(out):
    tl.store(out, TABLE[1] + NESTED["a"][1]["b"] - N)


@case()
def a_type_of_number(out):
    tl.store(out, 1 if isinstance(ONE, int) else 2)


@case()
def a_sign_of_zero(out):
    tl.store(out, 1 if math.copysign(1, ZERO) > 0 else 2)


@case()
def a_dtype(out):
    tl.store(out, DTYPE.primitive_bitwidth // 8)


@case()
def a_function_of_the_language(out):
    tl.store(out, ROUND(1.5))


@case()
def a_module(out):
    tl.store(out, MODULE.cdiv(1, 1))


@case()
def an_identity(out):
    tl.store(out, 1 if FIRST is SECOND else 2)


@case()
def an_attribute(out):
    tl.store(out, SETTINGS.inner.number)


@case()
def a_class_attribute(out):
    tl.store(out, Constants.number)


@case()
def an_enumeration(out):
    tl.store(out, Mode.A.value)


@case(Pair(1, 2))
def a_named_tuple(out, pair: tl.constexpr):
    tl.store(out, pair.a)


@case(N)
def a_constant_argument(out, X: tl.constexpr):
    tl.store(out, X)


@case(with_default)
def a_function_argument(out, F: tl.constexpr):
    tl.store(out, F())


@case(dtype=[np.int8, np.int16][N - 1])
def an_arrays_type(out):
    tl.store(out, out.dtype.element_ty.primitive_bitwidth // 8)


@case()
def a_callees_default(out):
    tl.store(out, with_default())


@case()
def a_callees_new_source(out):
    tl.store(out, rewritten())


@case()
def a_callee_in_another_file(out):
    tl.store(out, edited.outer())


@case()
def a_global_in_another_file(out):
    tl.store(out, edited.NUMBER)


@case()
def a_local_annotation(out):
    tl.store(out, edited.annotated())


@case()
def a_hidden_builtin(out):
    tl.store(out, abs(-1))


@case()
def an_unassigned_local(out):
    if False:
        fallback = 0
    tl.store(out, fallback)


@case()
def a_constexpr_function(out):
    tl.store(out, of_constants())


@case()
def a_partial(out):
    tl.store(out, PARTIAL(0))


def make(number):
    @case()
    def a_closure(out):
        tl.store(out, number)


make(N)
tl.patched = [tl.floor, tl.ceil][N - 1]


@case()
def a_patched_language(out):
    tl.store(out, tl.patched(1.5))


@case()
def doubt_an_array(out):
    tl.store(out, ARRAY[0])


@case()
def doubt_a_property(out):
    tl.store(out, COMPUTED.number)


@case(marked)
def doubt_a_functions_attribute(out, F: tl.constexpr):
    tl.store(out, F.number)


@case()
def doubt_a_computed_name(out):
    tl.store(out, getattr(edited, "NUM" + "BER"))


@case()
def doubt_a_modules_dictionary(out):
    tl.store(out, edited.__dict__["NUMBER"])


@case()
def doubt_the_environment(out):
    tl.store(out, of_environment())


@case()
def doubt_a_file(out):
    tl.store(out, of_file())


@case()
def doubt_an_import(out):
    tl.store(out, of_import())


@case()
def doubt_a_library(out):
    tl.store(out, of_library())


@case()
def doubt_an_effect(out):
    LOG.append(N)
    tl.store(out, 0)


results["doubt_an_effect"] = LOG[0]


def scaled(x):
    return x * N


@ct.kernel
def a_cutile_helper(out):
    ct.store(out, (0,), scaled(ct.ones((1,), ct.float32)))


@ct.kernel
def a_cutile_static_expression(out):
    ct.store(out, (0,), ct.full((1,), ct.static_eval(TABLE[1]), np.float32))


for kernel in a_cutile_helper, a_cutile_static_expression:
    ct.launch(None, (1,), kernel, (out := np.zeros(1, np.float32),))
    results[kernel.__name__] = out.item()


def trace_tree(source, *args, real=functions._trace):
    traced.add(source.function.__name__)
    return real(source, *args)


functions._trace = trace_tree
OUT = T.Tensor((1,), T.float32)


def tilelang_case(*constants, wrap=lambda x: tilelang.compile(T.prim_func(x)), size=1):
    def run(function):
        wrap(function)(out := np.zeros(size, np.float32), *constants)
        results[function.__name__] = out[0].item()

    return run


KIND, TYPED = [T.float32, T.tfloat32][N - 1], T.ceildiv(T.int32(N), 1)
ROWS, ALSO_ROWS = T.dynamic("rows"), T.dynamic("rows")
LENGTH, OTHER = ROWS * N, [ROWS, ALSO_ROWS][N - 1]
FLOORING, SWITCH, STORES = [T.floor, T.ceil][N - 1], [T.int32, T.Ref][N - 1], []


@T.macro
def set_to_two(x: SWITCH):
    x = 2  # noqa: F841


@tilelang_case(wrap=tilelang.jit)
def a_tilelang_global(out):
    out: T.Tensor[(1,), T.float32]
    with T.Kernel(1):
        out[0] = N


@tilelang_case(N, wrap=tilelang.jit)
def a_tilelang_argument(out: OUT, number):
    with T.Kernel(1):
        out[0] = number


@tilelang_case(wrap=tilelang.jit, size=N)
def a_tilelang_const(out):
    size = T.const("size")
    out: T.Tensor[(size,), T.float32]
    with T.Kernel(1):
        out[0] = size


@tilelang_case(size=N)
def a_tilelang_annotation(out: T.Tensor((N,), T.float32)):
    with T.Kernel(1):
        out[0] = out.shape[0]


@tilelang_case()
def a_tilelang_default(out: OUT, number=N):
    with T.Kernel(1):
        out[0] = number


@tilelang_case()
def a_tilelang_type_with_the_same_carrier(out: OUT):
    with T.Kernel(1):
        out[0] = 1 if KIND == "float32" else 2


@tilelang_case()
def a_tilelang_typed_integer(out: OUT):
    with T.Kernel(1):
        out[0] = TYPED


@tilelang_case()
def a_tilelang_expression(out: T.Tensor((ROWS,), T.float32)):
    with T.Kernel(1):
        out[0] = LENGTH


@tilelang_case()
def a_tilelang_symbols_identity(out: T.Tensor((ROWS,), T.float32)):
    with T.Kernel(1):
        out[0] = ROWS if OTHER is ROWS else ROWS + 1


@tilelang_case()
def a_tilelang_function(out: OUT):
    with T.Kernel(1):
        out[0] = FLOORING(1.5)


@tilelang_case()
def a_tilelang_helper(out: OUT):
    with T.Kernel(1):
        out[0] = scaled(1)


@tilelang_case()
def a_tilelang_macro_in_another_file(out: OUT):
    with T.Kernel(1):
        edited.storing(out)


@tilelang_case()
def a_tilelang_macros_annotation(out: OUT):
    with T.Kernel(1, threads=1):
        out[0] = 1
        set_to_two(out[0])


def tilelang_factory(number):
    @tilelang_case()
    def a_tilelang_closure(out: OUT):
        with T.Kernel(1):
            out[0] = number


tilelang_factory(of_file())


@tilelang_case()
def doubt_a_tilelang_file(out: OUT):
    with T.Kernel(1):
        out[0] = of_file()


@tilelang_case()
def doubt_a_tilelang_effect(out: OUT):
    with T.Kernel(1):
        STORES.append(N)
        out[0] = 0


results["doubt_a_tilelang_effect"] = STORES[0]
scheduler.get_num_sms, get_num_sms = lambda: N, scheduler.get_num_sms


@tilelang_case()
def doubt_a_tilelang_card(out: OUT):
    with T.Kernel(1):
        out[0] = T.PersistentTileScheduler(1, 1).num_workers


scheduler.get_num_sms = get_num_sms
dialects.ascend = N == 2


@case()
def a_dialect(out):
    tl.store(out, tl.sum((not tl.full((2,), -2, tl.int32)).to(tl.int32)) // 2 + 1)


dialects.ascend = False
tl.tensor.factor = tl.float32.mark = N
tl.tensor.rounded = [tl.floor, tl.ceil][N - 1]


@case()
def an_added_constant(out):
    tl.store(out, out.factor)


@case()
def a_mark_on_a_type(out):
    tl.store(out, out.dtype.element_ty.mark)


@case()
def a_method_from_the_language(out):
    tl.store(out, tl.full((), 1.5, tl.float32).rounded())


@case()
def doubt_a_modules_value(out):
    tl.store(out, edited.value.NUMBER)


def counted():
    counted.calls += N
    return 0


counted.calls = 0


@case()
def doubt_a_counter(out):
    tl.store(out, counted())


results["doubt_a_counter"] = counted.calls
tl.dtype.added = lambda self: N


@case()
def doubt_a_types_method(out):
    tl.store(out, out.dtype.added())


del tl.dtype.added
ct.Array.added = lambda self: N


@ct.kernel
def doubt_an_arrays_method(out):
    ct.store(out, (0,), ct.full((1,), out.added(), np.float32))


ct.launch(None, (1,), doubt_an_arrays_method, (out := np.zeros(1, np.float32),))
results["doubt_an_arrays_method"] = out.item()
tl.tensor.added = lambda self: N


@case()
def doubt_an_added_method(out):
    tl.store(out, tl.program_id(0).added())


print(json.dumps([results, sorted(traced)]))
