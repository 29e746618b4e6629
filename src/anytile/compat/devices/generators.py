"""Gives the GPU random numbers of its own, so that its draws and seeds leave the host's alone."""

import copy
import ctypes
import functools
import struct
import threading
import zlib
from typing import Self

import torch
from torch import Tensor

from anytile import system
from anytile.compat.devices import places
from anytile.compat.devices.callers import Function, caller_is_user, replaces

__tracebackhide__ = True

# The names of the functions, methods and operators that may draw from a default generator.
_RANDOM = """
    bernoulli binomial cauchy exponential geometric log_normal multinomial normal poisson rand
    rand_like randint randint_like randn randn_like random randperm uniform kaiming_uniform
    sample_dirichlet standard_gamma gumbel_softmax rrelu rrelu_with_noise dropout dropout1d
    rrelu_with_noise_functional dropout2d dropout3d alpha_dropout feature_alpha_dropout
    feature_dropout native_dropout normal_functional fractional_max_pool2d fractional_max_pool3d
    fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices gru lstm rnn_relu rnn_tanh
    multi_head_attention_forward scaled_dot_product_attention
"""
_STATE = struct.Struct("<QQ")  # the seed and the offset
_OFFSET_STEP = 4  # Philox gives four numbers at a time.
_GPU_STATE = "_anytile_gpu_state"

_drawing = threading.RLock()
_get_stream = torch._C.Generator.get_state
_seed_stream = torch._C.Generator.manual_seed  # It uses 32 bits of the seed.


class GpuGenerator(torch._C.Generator):
    """Its state is a seed and an offset, as a card's is, and kernels read them to seed Philox.

    PyTorch's operators draw from the host's kind of stream, which those two numbers seed.
    """

    device = torch.device("cuda", 0)
    _seed = _offset = 0

    def _go_to(self, seed: int, offset: int) -> Self:
        if offset % _OFFSET_STEP:
            raise RuntimeError(f"offset must be a multiple of {_OFFSET_STEP}")
        self._seed, self._offset = seed % 2**64, offset % 2**64
        _seed_stream(self, zlib.crc32(_STATE.pack(self._seed, self._offset)))
        return self

    def manual_seed(self, seed: int) -> Self:
        return self._go_to(int(seed), 0)

    def initial_seed(self) -> int:
        return self._seed

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        return self._go_to(self._seed, offset)

    def get_state(self) -> Tensor:
        packed = bytearray(_STATE.pack(self._seed, self._offset))
        return torch.frombuffer(packed, dtype=torch.uint8)

    def set_state(self, new_state: Tensor) -> Self:
        if new_state.dtype != torch.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() != _STATE.size:
            raise RuntimeError("RNG state is wrong size")
        return self._go_to(*_STATE.unpack(bytes(new_state.tolist())))

    def clone_state(self) -> Self:
        return copy.copy(self)

    def __reduce__(self) -> tuple[object, ...]:
        return GpuGenerator, (), (self._seed, self._offset)

    def __setstate__(self, state: tuple[int, int]) -> None:
        self._go_to(*state)

    def advance(self) -> None:
        """After a draw, so that the seed and the offset are again all of the state."""
        self._offset = offset = (self._offset + _OFFSET_STEP) % 2**64
        _seed_stream(self, zlib.crc32(_STATE.pack(self._seed, offset)))


def _differ(a: Tensor, b: Tensor) -> bool:
    """No mode or tracer may see two states compared."""
    with torch._C.DisableTorchFunction():
        return ctypes.string_at(a.data_ptr(), a.nbytes) != ctypes.string_at(b.data_ptr(), b.nbytes)


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: object = "cpu") -> torch._C.Generator:
        if places.is_gpu(places.undisguised(device)):
            return GpuGenerator().manual_seed(torch._C.Generator().initial_seed())
        return torch._C.Generator.__new__(torch._C.Generator if cls is Generator else cls, device)


_default = GpuGenerator().manual_seed(torch.initial_seed())


@functools.lru_cache(4096)
def draws(func: Function) -> bool:
    """A library's operator may have one of the names, but the mapping sees its own draws."""
    module = getattr(func, "__module__", None) or ""
    if module.startswith("torch._ops.") and module not in ("torch._ops.aten", "torch._ops.prims"):
        return False
    return getattr(func, "__name__", "").partition(".")[0].strip("_") in _RANDOM.split()


def draw_at(place: torch.device, func: Function, /, *args: object, **kwargs: object) -> object:
    """Most functions take no generator, so the host's is lent the stream of the GPU's."""
    given = kwargs.get("generator")
    with _drawing:
        if isinstance(given, GpuGenerator):
            return _draw(given, given, func, args, kwargs)
        if place is places.HOST or given is not None:
            return func(*args, **kwargs)
        host = torch.default_generator
        own_state = host.get_state()
        host.set_state(_get_stream(_default))
        try:
            return _draw(_default, host, func, args, kwargs)
        finally:
            host.set_state(own_state)


def fill_at(
    place: torch.device, func: Function, args: tuple[object, ...], kwargs: dict[str, object]
) -> Tensor:
    """A quick `draw_at`, for a function that takes a generator and draws each element.

    It changes `kwargs`.
    """
    generator = kwargs.get("generator")
    if generator is None and place is not places.HOST:
        generator = kwargs["generator"] = _default
    with _drawing:
        result: Tensor = func(*args, **kwargs)
        if type(generator) is GpuGenerator and result.numel():
            generator.advance()
        return result


def _draw(
    generator: GpuGenerator,
    source: torch._C.Generator,
    func: Function,
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> object:
    """A call may draw nothing, and a library's kernel moves the offset itself."""
    before, offset = _get_stream(source), generator.get_offset()
    try:
        return func(*args, **kwargs)
    finally:
        if generator.get_offset() == offset and _differ(_get_stream(source), before):
            generator.advance()


def _between_draws(func: Function, /, *args: object, **kwargs: object) -> object:
    """Another thread's draw would undo a change of state, or show the wrong generator's."""
    with _drawing:
        return func(*args, **kwargs)


def _get_both_states(original: Function) -> Tensor:
    """PyTorch's own code saves only the host's state, to replay a draw as `checkpoint` does."""
    state: Tensor = original()
    if places.gpu.used and not caller_is_user():
        setattr(state.untyped_storage(), _GPU_STATE, _default.get_state())
    return state


def _set_both_states(original: Function, new_state: Tensor) -> None:
    original(new_state)
    if (gpu_state := getattr(new_state.untyped_storage(), _GPU_STATE, None)) is not None:
        _default.set_state(gpu_state)


def _seed(seed: int) -> None:
    _default.manual_seed(seed)


def _set_state(new_state: Tensor, device: object = None) -> None:
    _default.set_state(new_state)


_CUDA: dict[str, Function] = {
    **dict.fromkeys(["manual_seed", "manual_seed_all"], _seed),
    **dict.fromkeys(["seed", "seed_all"], _default.seed),
    "initial_seed": _default.initial_seed,
    "get_rng_state": lambda device=None: _default.get_state(),
    "get_rng_state_all": lambda: [_default.get_state()],
    "set_rng_state": _set_state,
    "set_rng_state_all": lambda new_states: _set_state(new_states[0]),
}


def install() -> None:
    system.around_fork(_drawing.acquire, _drawing.release, _drawing.release)
    torch.Generator, torch.cuda.default_generators = Generator, (_default,)
    replaces(torch.random, "get_rng_state")(_get_both_states)
    replaces(torch.random, "set_rng_state")(_set_both_states)
    vars(torch.cuda.random).update(_CUDA)
    host_names = "manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state"
    for package, names in ((torch, host_names), (torch.cuda, _CUDA)):
        for name in names:
            replaces(package.random, name)(_between_draws)
            setattr(package, name, getattr(package.random, name))
