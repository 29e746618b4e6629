"""Private. The tile IR: its types and operations, and the means to build, check and print it.

Other packages write `from anytile import ir`, and find everything here.
"""

from anytile.ir.annotations import (
    ANNOTATIONS,
    FIRST_ITERATION,
    SEVERAL_THREADS,
    WHOLE_PROGRAM,
    LocalBuffer,
    attributed,
    dealt_to_warps,
    expect_within,
    preserved,
    rendezvous,
    undefined,
    undefined_where_dead,
)
from anytile.ir.arithmetic import (
    absolute,
    bitcast,
    cast,
    clamp,
    elementwise,
    equal,
    fma,
    is_nan,
    maximum,
    minimum,
    not_equal,
    quotient,
    remainder,
    select,
    widened,
)
from anytile.ir.builder import (
    building,
    check_shape,
    current_location,
    emit,
    inside,
    is_building,
    is_checked,
    set_location,
)
from anytile.ir.combining import (
    Combiner,
    arg_extreme,
    combiner_of,
    dot,
    identity_of,
    reduce,
    reduce_all,
    reduce_with,
    scan,
    scan_with,
)
from anytile.ir.constants import ABSOLUTE, FALSE, TRUE, bits_of, constant, equals, exact_text
from anytile.ir.control import (
    for_,
    if_,
    join_branches,
    num_programs,
    program_id,
    range_continues,
    range_is_entered,
    region,
    trip_count,
    while_,
)
from anytile.ir.core import (
    Attrs,
    Block,
    Constant,
    Function,
    Op,
    Operand,
    Parameter,
    Type,
    Value,
    Values,
)
from anytile.ir.dispatch import Dispatcher, rule
from anytile.ir.hoisting import hoist_invariants
from anytile.ir.machine import (
    all_lanes,
    as_i64,
    call,
    extract,
    fence_after,
    fence_before,
    pack,
    read,
    reinterpret,
    shuffle,
    update,
    update_with,
    write,
)
from anytile.ir.memory import (
    ACCESSES,
    Access,
    address_of,
    atomic,
    is_fence,
    is_scratch,
    is_strong,
    load,
    may_overlap,
    scratch,
    store,
)
from anytile.ir.operations import (
    ELEMENTWISE,
    LIBRARY_FUNCTIONS,
    OPERATIONS,
    ORDERING,
    Operation,
    acts,
)
from anytile.ir.ordering import Cache, Order, Scope
from anytile.ir.printer import print_function, printed_lines
from anytile.ir.rewriter import Rewriter
from anytile.ir.roles import (
    ROLE_OPERATIONS,
    BarrierKind,
    Barriers,
    Queue,
    WarpRole,
    barriers_in,
    roles_of,
)
from anytile.ir.serialisation import deserialise, serialise
from anytile.ir.shapes import (
    broadcast,
    broadcast_in_dim,
    broadcast_shapes,
    compact,
    concatenate,
    coordinates,
    dense_strides,
    iota,
    is_uniform,
    lane_numbers,
    permute,
    reshape,
    slice_along,
    take,
    take_along,
    varying_axes,
)
from anytile.ir.types import (
    BF16,
    BOOL,
    DTYPES,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    FLOATS,
    I8,
    I16,
    I32,
    I64,
    INTEGERS,
    MEMORY,
    U8,
    U16,
    U32,
    U64,
    DType,
    Number,
    Shape,
    integer_type,
)
from anytile.ir.verifier import InvalidIR, is_access, signature, verify
from anytile.ir.waits import Waits, is_coherent

OPERATIONS.update(ANNOTATIONS | ROLE_OPERATIONS)
