"""The emitter of `ldmatrix` and `mma.sync`, whose operands lie in each thread's local arrays.

Those arrays are laid out as PTX lays out the fragments of `m16n8k8`, `m16n8k16` and `m16n8k32`, so
a kernel may fill or read them itself. A warp's product is a `T.gemm` of copies in shared memory.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from anytile.tilelang._language.buffers import Buffer, Elements, region_of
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

    def _load(
        self,
        local: Buffer,
        source: Elements,
        layout: _Layout,
        count: int,
        corner: tuple[Expr, Operand],
        is_k_first: bool,
    ) -> None:
        region, builder = region_of(source), current()
        with builder.counting(count) as (_, i):
            at = [x + start for x, start in zip(layout(i), corner, strict=True)]
            indices = [expr(0)] * (len(region.shape) - 2) + (at[::-1] if is_k_first else at)
            builder.store(_own(local, i), region.at(indices))

    def _k(self, ki: Operand, rk: Operand) -> Expr:
        return expr(rk) * self.chunk + expr(ki) * self.micro_size_k

    def ldmatrix_a(
        self, A_local_buf: Buffer, A_shared_buf: Elements, ki: Operand, rk: Operand = 0
    ) -> None:
        """Loads the warp's rows, for step `ki` along K."""
        corner = self._place()[2] * self.warp_row_tiles, self._k(ki, rk)
        count = self.warp_rows * self.local_size_a
        self._load(A_local_buf, A_shared_buf, self._in_a, count, corner, self.a_transposed)

    def ldmatrix_b(
        self, B_local_buf: Buffer, B_shared_buf: Elements, ki: Operand, rk: Operand = 0
    ) -> None:
        """Loads the warp's columns, for step `ki` along K."""
        corner = self._place()[1] * self.warp_col_tiles, self._k(ki, rk)
        count = self.warp_cols * self.local_size_b
        self._load(B_local_buf, B_shared_buf, self._in_b, count, corner, not self.b_transposed)

    def _staged(self, local: Buffer, layout: _Layout, size: int, kind: TypeName) -> Buffer:
        """Each warp's operand, with K along its rows."""
        if local.dtype is not dtype(kind):
            raise TypeError(f"`{local.name}` holds {local.dtype}, but the emitter takes {kind}")
        staged, builder = alloc_shared((_warps(), size, self.micro_size_k), kind), current()
        with builder.counting(size * self.micro_size_k // _WARP) as (_, i):
            builder.store(staged._load([_own_warp(), *layout(i)]), _own(local, i))
        return staged

    def mma(
        self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Operand = 0
    ) -> None:
        """Adds the product of the warp's two operands to its accumulator."""
        rows, columns, builder = self.warp_row_tiles, self.warp_col_tiles, current()
        a = self._staged(A_local_buf, self._in_a, rows, self.a_dtype)
        b = self._staged(B_local_buf, self._in_b, columns, self.b_dtype)
        products = alloc_shared((_warps(), rows, columns), FLOAT32 if a.dtype._is_float else INT32)
        for warp in range(_warps()):
            gemm(a[warp, :, :], b[warp, :, :], products[warp, :, :], False, True, clear_accum=True)
        with builder.counting(self.warp_rows * self._c_row) as (_, i):
            total, product = _own(C_local_buf, i), products._load([_own_warp(), *self._in_c(i)])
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
        (_, across, down), builder = self._place(), current()
        if pid_m is not None and pid_n is not None:
            down += expr(pid_m) * self.block_row_warps
            across += expr(pid_n) * self.block_col_warps
        with builder.counting(self.warp_rows * self._c_row) as (_, i):
            row, column = self._in_c(i)
            row, column = row + down * self.warp_row_tiles, column + across * self.warp_col_tiles
            width = self.micro_size_y
            in_tiles = row // _ROWS, column // width, row % _ROWS, column % width
            target = C_buf[in_tiles if len(C_buf.shape) == 4 else (row, column)]
            builder.store(expr(target), _own(C_local_buf, i))


def _warps() -> int:
    z, y, x = current().kernel.threads
    return -(-z.size * y.size * x.size // _WARP)


def _own_warp() -> Expr:
    return flat_thread(current().kernel) // _WARP


def _own(local: Buffer, index: Expr) -> Expr:
    if local.scope() != "local" or len(local.shape) != 1:
        raise TypeError(f"`{local.name}` must be an array of one axis, from T.alloc_local")
    return local._load([index])
