"""Makes up arguments for a kernel, checks it against a reference, and times it. Needs PyTorch."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from anytile import forks
from anytile.runtime.timing import SUMMARIES, quantiles_of, time_calls
from anytile.tilelang._host.arguments import default_device, program_device, stored_shape
from anytile.tilelang._language.buffers import Buffer, Storage
from anytile.tilelang._language.dtypes import dtype
from anytile.tilelang._language.expr import Expr, Symbol, expr

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class TensorSupplyType(enum.Enum):
    """How made-up tensors are filled. `Auto` is `Uniform` for floats, and else `Integer`."""

    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


@dataclass
class KernelParam:
    """A kernel's parameter. A scalar's shape is empty."""

    dtype: dtype
    shape: list[Expr | int]

    @staticmethod
    def of(parameter: Symbol) -> KernelParam:
        buffer = getattr(parameter, "buffer", None)
        return (
            KernelParam(buffer.dtype, list(buffer.shape))
            if buffer
            else KernelParam(parameter.dtype, [])
        )

    def torch_dtype(self) -> torch.dtype:
        return self.dtype.as_torch()

    def is_scalar(self) -> bool:
        return not self.shape

    def is_unsigned(self) -> bool:
        return self.dtype.startswith("uint")

    def is_float8(self) -> bool:
        return self.dtype.startswith("float8")

    def is_float4(self) -> bool:
        return self.dtype.startswith("float4")

    def is_boolean(self) -> bool:
        return self.dtype.startswith("bool")


def _made_up(supply: TensorSupplyType, param: KernelParam, sizes: Mapping[str, int]) -> Tensor:
    torch = forks.imported("torch")
    symbols = {symbol for size in param.shape for symbol in expr(size).symbols}
    missing = [f"the size `{x.name}`" for x in symbols if x.name not in sizes]
    if missing or param.is_scalar():
        raise ValueError(
            f"cannot make up {(missing or ['a scalar argument'])[0]}: give `input_tensors`, "
            "`dynamic_symbolic_constraints` or `set_autotune_inputs`"
        )
    kind, known = dtype(param.dtype), {x: sizes[x.name] for x in symbols}
    shape = stored_shape(Buffer(param.shape, kind, Storage("global")), known)
    values = torch.empty(shape, dtype=torch.float32, device=program_device())
    if kind.bits < 8 or kind._is_coded:
        return values.random_(0, 256).to(torch.uint8).view(kind.as_torch())
    if supply is TensorSupplyType.Auto:
        supply = TensorSupplyType.Uniform if kind._is_float else TensorSupplyType.Integer
    fills = {
        "Integer": lambda: values.random_(
            -2 if kind._carrier.kind in ("signed", "float") else 0, 2 if kind == "bool" else 3
        ),
        "Uniform": lambda: values.uniform_(-1, 1),
        "Normal": lambda: values.normal_(-1, 1),
        "Randn": values.normal_,
        "Zero": values.zero_,
        "One": lambda: values.fill_(1),
    }
    return fills[supply.name]().to(kind.as_torch())


def get_tensor_supply(
    supply_type: TensorSupplyType = TensorSupplyType.Integer,
) -> Callable[[KernelParam], Tensor]:
    """A function that makes up a tensor for one of a kernel's `params`."""
    return lambda param: _made_up(supply_type, param, {})


def torch_assert_close(
    tensor_a: Tensor,
    tensor_b: Tensor,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Raises `AssertionError` if more than `max_mismatched_ratio` of the elements differ."""
    torch = forks.imported("torch")
    checked = {"shape": True, "device": check_device, "dtype": check_dtype, "layout": check_layout}
    pairs = {
        name: (getattr(tensor_a, name), getattr(tensor_b, name))
        for name in checked
        if checked[name]
    }
    pairs |= {"strides": (tensor_a.stride(), tensor_b.stride())} if check_stride else {}
    for name, (a, b) in pairs.items():
        if a != b:
            raise AssertionError(f"{base_name} has {name} {a}, and {ref_name} has {b}")
    is_narrow = all(x.is_floating_point() and x.element_size() <= 4 for x in (tensor_a, tensor_b))
    wide = torch.float32 if is_narrow else torch.float64
    a, b = (x.detach().to(tensor_a.device, wide) for x in (tensor_a, tensor_b))
    wrong = ~torch.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    if (count := int(wrong.sum())) > int(wrong.numel() * max_mismatched_ratio):
        at = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{count} of {wrong.numel()} elements differ, and {max_mismatched_ratio:.2%} may. "
            f"At {at}, {base_name} is {a[at].item()} and {ref_name} is {b[at].item()}"
        )
    return True


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    backend: str = "event",
    return_mode: str = "mean",
    **options: object,
) -> float | list[float]:
    """The milliseconds that a call takes. It warms up for `warmup` ms, then times for `rep` ms."""
    if return_mode not in SUMMARIES:
        raise ValueError(f"`return_mode` is one of {', '.join(SUMMARIES)}, not {return_mode!r}")
    times = time_calls(fn, default_device() != "cpu", warmup, rep)
    return SUMMARIES[return_mode](times) if quantiles is None else quantiles_of(times, quantiles)


def _listed(results: object) -> list[Tensor]:
    return (
        [] if results is None else list(results) if isinstance(results, tuple | list) else [results]
    )


@dataclass
class Profiler:
    """Where a method is given no `input_tensors`, it makes them up."""

    params: Sequence[KernelParam]
    result_idx: Sequence[int]
    supply_type: TensorSupplyType
    func: Callable[..., object]

    def _get_inputs(
        self,
        with_output: bool = False,
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
    ) -> list[object]:
        params = [p for i, p in enumerate(self.params) if with_output or i not in self.result_idx]
        return [_made_up(self.supply_type, p, dynamic_symbolic_constraints or {}) for p in params]

    def _results(
        self, reference: Callable[..., object], inputs: Sequence[object] | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        inputs = self._get_inputs() if inputs is None else inputs
        expected = _listed(reference(*inputs))
        got = _listed(self.func(*inputs))
        if len(got) != len(expected):
            raise AssertionError(
                f"the kernel has {len(got)} results, and the reference {len(expected)}"
            )
        return got, expected

    def assert_allclose(
        self,
        reference_program: Callable[..., object],
        input_tensors: Sequence[object] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Compares the kernel's results with the reference's, by `torch_assert_close`."""
        for got, expected in zip(*self._results(reference_program, input_tensors), strict=True):
            if expected is not None:
                if got.element_size() == 1 and got.is_floating_point():
                    got, expected = got.float(), expected.float()
                names = {"base_name": "the kernel", "ref_name": "the reference"}
                torch_assert_close(got, expected, rtol, atol, max_mismatched_ratio, **names)  # type: ignore[arg-type]

    def manual_assert_close(
        self,
        reference_program: Callable[..., object],
        input_tensors: Sequence[object] | None = None,
        manual_check_prog: Callable[..., object] | None = None,
    ) -> None:
        """Calls `manual_check_prog` with the kernel's results and the reference's."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close() needs a `manual_check_prog`")
        manual_check_prog(*self._results(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that repeated calls agree."""
        inputs = self._get_inputs()
        first = self.func(*inputs)
        for _ in range(repeat):
            self.assert_allclose(lambda *_: first, inputs, 1e-8, 1e-5, 0)

    def run_once(self, func: Callable[..., object] | None = None) -> object:
        """Calls the kernel, or `func`."""
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., object] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[object] | None = None,
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        **options: object,
    ) -> float | list[float]:
        """Times the kernel, or `func`, as the function `do_bench` does."""
        if input_tensors is None:
            input_tensors = self._get_inputs(False, dynamic_symbolic_constraints)
        return do_bench(
            partial(func or self.func, *input_tensors),
            warmup,
            rep,
            quantiles=quantiles,
            return_mode=return_mode,
        )

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.func(*args, **kwargs)
