import ml_dtypes
import numpy as np
import pytest

from anytile import ir, runtime
from anytile.errors import LaunchError, OutOfBoundsError
from tests.support.arrays import OnlyDLPack
from tests.support.building import kernel, store


class OldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self.array.__dlpack__()


def as_tensor(array):
    import torch

    return torch.from_numpy(array)


AS_TENSOR = pytest.param(as_tensor, marks=pytest.mark.torch)


@kernel
def poke(x, index):
    store(x, index, index)


@pytest.mark.parametrize("wrap", [lambda x: x, AS_TENSOR, OnlyDLPack, OldDLPack])
def test_arrays_are_read_without_a_copy(wrap):
    x = np.zeros((6, 10), np.float16)[1:, ::2]
    array = runtime.as_array(wrap(x))
    assert (array.address, array.dtype) == (x.ctypes.data, ir.F16)
    assert (array.shape, array.strides, array.device) == ((5, 5), (10, 2), runtime.HOST)
    poke.launch((1,), (wrap(x), 12))
    assert x[1, 1] == 12


@pytest.mark.parametrize("wrap", [lambda x: x, AS_TENSOR])
def test_a_view_may_reach_all_of_its_storage(wrap):
    x = wrap(np.zeros(10))
    poke.launch((1,), (x[4:6], -4))
    poke.launch((1,), (x[4:6], 5))
    assert (x[0], x[9]) == (-4, 5)
    with pytest.raises(OutOfBoundsError):
        poke.launch((1,), (x[4:6], 6))


def test_reversed_empty_and_read_only_arrays():
    x = np.zeros(10)
    poke.launch((1,), (OnlyDLPack(x[::-1]), -9))
    assert x[0] == -9
    for refusing in (np.zeros(0), OnlyDLPack(np.broadcast_to(x, (10,)))):
        with pytest.raises(OutOfBoundsError):
            poke.launch((1,), (refusing, 0))


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.zeros(1, ml_dtypes.bfloat16), ir.BF16),
        (OnlyDLPack(np.zeros(1, bool)), ir.BOOL),
        (np.zeros(1, np.longlong), ir.I64),
    ],
)
def test_element_types(array, dtype):
    assert runtime.as_array(array).dtype is dtype


def test_tensors_of_narrow_floats_and_empty_ones(torch):
    assert runtime.as_array(torch.zeros(1, dtype=torch.float8_e4m3fn)).dtype is ir.F8E4M3
    assert runtime.as_array(OnlyDLPack(torch.zeros(1, dtype=torch.bfloat16))).dtype is ir.BF16
    with pytest.raises(OutOfBoundsError):
        poke.launch((1,), (torch.zeros(0), 0))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(2, complex), "complex128 are not supported"),
        (np.zeros(2, ">f4"), ">f4 are not supported, as their byte order"),
        (np.zeros(2, np.dtype(ml_dtypes.bfloat16).newbyteorder()), "byte order"),
        (np.zeros(2, "f4,u1")["f0"], "not multiples of its element size"),
        (np.ma.zeros(2), "mask of a masked array"),
    ],
)
def test_an_unusable_array_is_named(array, cause):
    with pytest.raises(LaunchError, match=f"poke: argument `x`: .*{cause}"):
        poke.launch((1,), (array, 0))
