"""DLPack and the CUDA Array Interface. A stand-in for the GPU records what it is asked."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from anytile import cuda, ir, runtime
from anytile.errors import LaunchError
from anytile.runtime import backends, protocols
from tests.support.building import kernel, load, store


class Tampered:
    """Lends NumPy's capsule, with some fields changed."""

    def __init__(self, array, change=lambda managed: None):
        self.array, self.change, self.asked = array, change, []

    def __dlpack__(self, stream=None, **options):
        self.asked.append((stream, options["copy"]))
        capsule = self.array.__dlpack__(**options)
        address = protocols._capsule_pointer(capsule, b"dltensor_versioned")
        self.change(protocols._VersionedTensor.from_address(address))
        return capsule


class Lender:
    def __init__(self, lend):
        self.lend = lend

    def __dlpack__(self, **options):
        return self.lend(**options)


class Interface:
    def __init__(self, address=4096, is_read_only=False, **fields):
        usual = {"shape": (4,), "typestr": "<f4", "version": 3, "data": (address, is_read_only)}
        self.__cuda_array_interface__ = usual | fields


class Gpu:
    """A back end, and its target."""

    tests_guards, identity, array_words = False, "", 1

    def __init__(self):
        self.log, self.capturing, self.target = [], None, self

    def launch_kind(self, *_):
        return None

    compile = synchronize_all = launch_kind

    def load(self, binary):
        return self

    def bind(self, *words):
        return self.log.append

    def order(self, first, then):
        self.log.append(f"{then} waits for {first}")

    def is_capturing(self, stream):
        return stream == self.capturing


@pytest.fixture
def gpu(monkeypatch):
    target = Gpu()
    monkeypatch.setattr(cuda, "device_of", lambda address: 1)
    monkeypatch.setattr("anytile.runtime.kernel.backend_of", lambda *_: target)
    monkeypatch.setattr(backends, "current_stream", lambda device: 0)
    return target


def copy(x, out, stream=None):
    def move(x, out):
        store(out, ir.constant(0, ir.I32), load(x, ir.constant(0, ir.I32)))

    kernel(move).launch((1,), (x, out), runtime.Options(), stream)


def misaligned():
    return np.zeros(9, np.uint8)[1:].view(np.float32)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (Tampered(np.zeros(1), lambda x: setattr(x, "major", 2)), r"DLPack 2\.\d is not supported"),
        (Tampered(np.zeros(1), lambda x: setattr(x, "flags", 2)), "only share a copy"),
        (Tampered(np.zeros(1), lambda x: setattr(x.tensor, "device_type", 10)), "device type 10"),
        (Tampered(np.zeros(1), lambda x: setattr(x.tensor, "lanes", 2)), "float64x2"),
        (Tampered(np.zeros(1, ">f4")), "cannot be shared through DLPack"),
        (Lender(lambda **_: None), "not an unused DLPack capsule"),
        (Tampered(misaligned()), "address is not a multiple"),
        (misaligned(), "address is not a multiple"),
        (Interface(4098), "address is not a multiple"),
        (Interface(mask=Interface()), "masked arrays"),
        (Interface(typestr=">f4"), ">f4 are not supported"),
        (Interface(strides=(6,)), "not multiples of its element size"),
    ],
)
def test_what_cannot_be_borrowed_is_named(array, cause, gpu):
    with pytest.raises(LaunchError, match=f"argument `x`: .*{cause}"):
        copy(array, np.zeros(1))


def test_dlpack_offsets_missing_strides_and_scalars():
    def change(managed):
        managed.tensor.data -= 8
        managed.tensor.byte_offset += 8
        managed.tensor.strides = ctypes.POINTER(ctypes.c_int64)()

    lender = Tampered(x := np.zeros((2, 3), np.float32), change)
    array = runtime.as_array(lender)
    assert (array.low, array.high, array.strides) == (x.ctypes.data, x.ctypes.data + 24, (3, 1))
    assert lender.asked == [(None, False)]
    assert runtime.as_array(Tampered(np.zeros(()))).shape == ()


def test_an_interface_of_bfloat16_and_an_empty_one(gpu):
    lender = Interface(typestr="<V2", shape=(2, 3), strides=None)
    lender.dtype = np.dtype(ml_dtypes.bfloat16)
    array = runtime.as_array(lender)
    assert (array.dtype, array.strides, array.device) == (ir.BF16, (3, 1), 1)
    copy(Interface(0, shape=(0,)), Interface())
    assert gpu.log == [1]


@pytest.mark.parametrize(
    ("streams", "given", "log"),
    [
        ((None, None), None, [1]),
        ((70, 70), None, [70]),
        ((None, 70), None, [70]),
        ((1, 1), 0, [1]),
        ((70, 80), None, ["70 waits for 80", 70, "80 waits for 70"]),
        ((70, 70), 90, ["90 waits for 70", 90, "70 waits for 90"]),
        ((70, 70), 99, [99]),
    ],
)
def test_a_launch_joins_or_is_ordered_with_each_lenders_stream(streams, given, log, gpu):
    gpu.capturing = 99
    copy(Interface(stream=streams[0]), Interface(8192, stream=streams[1]), given)
    assert gpu.log == log


def test_a_dlpack_lender_is_told_the_stream(gpu):
    def to_gpu(managed):
        managed.tensor.device_type, managed.tensor.device_id = 2, 1

    copy(lender := Tampered(np.zeros(4, np.float32), to_gpu), Interface(stream=70))
    assert ([stream for stream, _ in lender.asked], gpu.log) == ([None, 70], [70])


def test_a_gpu_reads_a_read_only_array_and_refuses_to_write_it(gpu):
    copy(Interface(is_read_only=True), Interface(8192))
    with pytest.raises(LaunchError, match="`out` is read-only"):
        copy(Interface(), Interface(8192, is_read_only=True))
    assert gpu.log == [1]
