"""The emitter of `ldmatrix` and `mma.sync`, whose operands lie in each thread's local arrays.

Those arrays are laid out as PTX lays out the fragments of `m16n8k8`, `m16n8k16` and `m16n8k32`, so
a kernel may fill or read them itself. A warp's product is a `T.gemm` of copies in shared memory.
Each call is also traced as an operation on whole fragments, which `equivalents` prefers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from anytile.tilelang._language.buffers import Buffer, Elements, Storage, region_of
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.declarations import alloc_shared
from anytile.tilelang._language.dtypes import FLOAT32, INT32, TypeName, dtype
from anytile.tilelang._language.expr import Expr, Operand, cast, expr
from anytile.tilelang._language.reductions import gemm
from anytile.tilelang._language.threads import flat_thread, sync_warp

_WARP, _ROWS = 32, 16
_REGISTER_BITS = 32

# For an index into a thread's array, gives the element's place in the warp's tile.
_Layout = Callable[[Expr], tuple[Expr, Expr]]


@dataclass
class TensorCoreIntrinEmitter:
    """Each warp of a block multiplies `warp_row_tiles` rows by `warp_col_tiles` columns."""

    a_dtype: TypeName = "float16"
    b_dtype: TypeName = "float16"
    accum_dtype: TypeName = "float16"
    a_transposed: bool = False
    b_transposed: bool = False
    block_row_warps: int = 2
    block_col_warps: int = 2
    warp_row_tiles: int = 8
    warp_col_tiles: int = 8
    chunk: int = 16
    reduce_k: int = 1
    num_elems_per_byte: int = 1
    is_m_first: bool | None = False
    thread_var: Operand | None = None

    def __post_init__(self) -> None:
        bits = dtype(self.a_dtype).bits
        if bits not in (8, 16, 32) or dtype(self.b_dtype).bits != bits:
            raise TypeError(f"the emitter does not support {self.a_dtype} by {self.b_dtype}")
        self._packed = _REGISTER_BITS // bits  # elements in a register
        self.micro_size_x, self.micro_size_k = _ROWS, 8 * self._packed
        self.micro_size_y = 8 if self.warp_col_tiles % 16 else 16
        self.warp_rows, odd_rows = divmod(self.warp_row_tiles, _ROWS)
        self.warp_cols, odd_columns = divmod(self.warp_col_tiles, self.micro_size_y)
        if odd_rows or odd_columns or min(self.warp_rows, self.warp_cols) < 1:
            raise ValueError("a warp's tile needs a multiple of 16 rows, and of 8 columns")
        if self.chunk < self.micro_size_k:
            raise ValueError(f"`chunk` must be at least {self.micro_size_k} for {self.a_dtype}")
        self.local_size_a = _ROWS * self.micro_size_k // _WARP
        self.local_size_b = self.micro_size_y * self.micro_size_k // _WARP
        self.local_size_out = _ROWS * self.micro_size_y // _WARP
        self.threads = _WARP * self.block_row_warps * self.block_col_warps * self.reduce_k

    def get_thread_binding(self) -> Expr:
        """The thread's index along x, unless `thread_var` gives another."""
        own = self.thread_var
        return current().kernel.threads[-1].index() if own is None else expr(own)

    def extract_thread_binding(
        self, thread_id: Expr, is_m_first: bool | None = None
    ) -> tuple[Expr, Expr, Expr]:
        """The thread's lane, and its warp's column and row in the block."""
        warp, rows, columns = thread_id // _WARP, self.block_row_warps, self.block_col_warps
        if self.is_m_first if is_m_first is None else is_m_first:
            return thread_id % _WARP, warp % columns, warp // columns % rows
        return thread_id % _WARP, warp // rows % columns, warp % rows

    def _place(self) -> tuple[Expr, Expr, Expr]:
        return self.extract_thread_binding(self.get_thread_binding())

    def _in_a(self, i: Expr) -> tuple[Expr, Expr]:
        """The row, and the index along K."""
        lane, register = self._place()[0], i // self._packed
        row = register // 4 * _ROWS + register % 2 * 8 + lane // 4
        return row, (register // 2 % 2 * 4 + lane % 4) * self._packed + i % self._packed

    def _in_b(self, i: Expr) -> tuple[Expr, Expr]:
        """The column, and the index along K."""
        lane, register = self._place()[0], i // self._packed
        column = register // 2 * 8 + lane // 4
        return column, (register % 2 * 4 + lane % 4) * self._packed + i % self._packed

    def _in_c(self, i: Expr) -> tuple[Expr, Expr]:
        lane, (down, across) = self._place()[0], (i // self._c_row, i % self._c_row // 4)
        return down * _ROWS + i // 2 % 2 * 8 + lane // 4, across * 8 + lane % 4 * 2 + i % 2

    @property
    def _c_row(self) -> int:
        """A thread's elements of 16 rows of the accumulator."""
        return self.warp_cols * self.local_size_out

    def _fragment(self, local: Buffer, operand: str) -> Buffer:
        """What the arrays of all the threads hold together, as the operand A, B or C."""
        rows = self.block_row_warps * self.warp_row_tiles
        columns, depth = self.block_col_warps * self.warp_col_tiles, self.micro_size_k
        shape = {"A": (rows, depth), "B": (columns, depth), "C": (rows, columns)}[operand]
        layout = operand, shape, self.warp_row_tiles, self.warp_col_tiles, bool(self.is_m_first)
        fragment = Buffer(shape, local.dtype, Storage("local.fragment"))
        fragment.data.name = local.name
        return current().fragments.setdefault((local.data, layout), fragment)

    @contextmanager
    def _same_as(self, on_fragments: Callable[[], None], *arrays: Buffer) -> Iterator[None]:
        """Notes that what is traced inside does what `on_fragments` does."""
        builder, first = current(), len(current().block)
        yield
        threads = [axis.size for axis in builder.kernel.threads]
        is_plain = self.thread_var is None and self.reduce_k == 1 and not builder.is_parallel
        if is_plain and threads == [1, 1, self.threads] and all(x is x.data.root for x in arrays):
            head, *others = builder.block[first:]
            builder.equivalents |= {x: [] for x in (head, *others)}
            with builder.inside(builder.equivalents[head]):
                on_fragments()

    def _load(self, operand: str, local: Buffer, source: Elements, k: Expr) -> None:
        region, builder, (_, across, down) = region_of(source), current(), self._place()
        if operand == "A":
            layout, first, is_k_first = self._in_a, down * self.warp_row_tiles, self.a_transposed
            count = self.warp_rows * self.local_size_a
        else:
            layout, first = self._in_b, across * self.warp_col_tiles
            count, is_k_first = self.warp_cols * self.local_size_b, not self.b_transposed

        def element(outer: Expr, inner: Expr) -> Expr:
            at = [k + inner, outer] if is_k_first else [outer, k + inner]
            return region.at([0] * (len(region.shape) - 2) + at)

        def on_fragments() -> None:
            fragment = self._fragment(local, operand)
            with builder.lanes(fragment.shape, "tile") as at:
                builder.store(fragment._load(at), element(*at))

        with self._same_as(on_fragments, local), builder.counting(count) as (_, i):
            outer, inner = layout(i)
            builder.store(_own(local, i, count), element(first + outer, inner))

    def _k(self, ki: Operand, rk: Operand) -> Expr:
        return expr(rk) * self.chunk + expr(ki) * self.micro_size_k

    def ldmatrix_a(
        self, A_local_buf: Buffer, A_shared_buf: Elements, ki: Operand, rk: Operand = 0
    ) -> None:
        """Loads the warp's rows, for step `ki` along K."""
        self._load("A", A_local_buf, A_shared_buf, self._k(ki, rk))

    def ldmatrix_b(
        self, B_local_buf: Buffer, B_shared_buf: Elements, ki: Operand, rk: Operand = 0
    ) -> None:
        """Loads the warp's columns, for step `ki` along K."""
        self._load("B", B_local_buf, B_shared_buf, self._k(ki, rk))

    def _staged(self, local: Buffer, layout: _Layout, size: int, kind: TypeName) -> Buffer:
        """Each warp's operand, with K along its rows."""
        if local.dtype is not dtype(kind):
            raise TypeError(f"`{local.name}` holds {local.dtype}, but the emitter takes {kind}")
        staged, builder = alloc_shared((_warps(), size, self.micro_size_k), kind), current()
        with builder.counting(count := size * self.micro_size_k // _WARP) as (_, i):
            builder.store(staged._load([_own_warp(), *layout(i)]), _own(local, i, count))
        return staged

    def mma(
        self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Operand = 0
    ) -> None:
        """Adds the product of the warp's two operands to its accumulator."""
        arrays = A_local_buf, B_local_buf, C_local_buf

        def on_fragments() -> None:
            a, b, c = map(self._fragment, arrays, "ABC")
            gemm(a, b, c, transpose_B=True)

        with self._same_as(on_fragments, *arrays):
            self._multiply(*arrays)

    def _multiply(self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer) -> None:
        rows, columns, builder = self.warp_row_tiles, self.warp_col_tiles, current()
        a = self._staged(A_local_buf, self._in_a, rows, self.a_dtype)
        b = self._staged(B_local_buf, self._in_b, columns, self.b_dtype)
        products = alloc_shared((_warps(), rows, columns), FLOAT32 if a.dtype._is_float else INT32)
        for warp in range(_warps()):
            gemm(a[warp, :, :], b[warp, :, :], products[warp, :, :], False, True, clear_accum=True)
        with builder.counting(count := self.warp_rows * self._c_row) as (_, i):
            total = _own(C_local_buf, i, count)
            product = products._load([_own_warp(), *self._in_c(i)])
            builder.store(total, cast(total, product.dtype) + product)
        sync_warp()

    def stmatrix(
        self,
        C_local_buf: Buffer,
        C_buf: Buffer,
        pid_m: Operand | None = None,
        pid_n: Operand | None = None,
    ) -> None:
        """Stores the accumulator in a matrix, or in a matrix of tiles of 16 rows.

        `pid_m` and `pid_n` say which of a larger matrix's blocks this is.
        """
        (_, across, down), builder, width = self._place(), current(), self.micro_size_y

        def element(row: Expr, column: Expr) -> Expr:
            if pid_m is not None and pid_n is not None:
                row += expr(pid_m) * self.block_row_warps * self.warp_row_tiles
                column += expr(pid_n) * self.block_col_warps * self.warp_col_tiles
            in_tiles = row // _ROWS, column // width, row % _ROWS, column % width
            return expr(C_buf[in_tiles if len(C_buf.shape) == 4 else (row, column)])

        def on_fragments() -> None:
            fragment = self._fragment(C_local_buf, "C")
            with builder.lanes(fragment.shape, "tile") as at:
                builder.store(element(*at), fragment._load(at))

        count = self.warp_rows * self._c_row
        with self._same_as(on_fragments, C_local_buf), builder.counting(count) as (_, i):
            row, column = self._in_c(i)
            target = element(
                row + down * self.warp_row_tiles, column + across * self.warp_col_tiles
            )
            builder.store(target, _own(C_local_buf, i, count))


def _warps() -> int:
    z, y, x = current().kernel.threads
    return -(-z.size * y.size * x.size // _WARP)


def _own_warp() -> Expr:
    return flat_thread(current().kernel) // _WARP


def _own(local: Buffer, index: Expr, count: int) -> Expr:
    if local.scope() != "local" or len(local.shape) != 1:
        raise TypeError(f"`{local.name}` must be an array of one axis, from T.alloc_local")
    if isinstance(size := local.shape[0], int) and size < count:
        raise ValueError(f"`{local.name}` has {size} elements, but the emitter needs {count}")
    return local._load([index])
