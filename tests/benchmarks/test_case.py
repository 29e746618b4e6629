import pytest
import torch

from benchmarks.case import against_float64, by_head


def doubling(dtype, spoil=lambda out: None, written=slice(None)):
    x = torch.randn(512, 512, generator=torch.Generator().manual_seed(0)).mul(8).to(dtype)
    out = (x.double() * 2).to(dtype)

    def kernel():
        out[written] = (x[written].double() * 2).to(dtype)
        spoil(out)

    return against_float64(kernel, [out], lambda x: x * 2, [x])


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.int32]
)
def test_one_wrong_or_unwritten_element_fails_the_check(dtype):
    def spoil(out):
        out[7, 7] = out[7, 7].double() + 8

    assert doubling(dtype)()
    assert not doubling(dtype, spoil)()
    assert not doubling(dtype, written=slice(1, None))()


def test_an_update_in_place_is_checked_against_the_values_before_it():
    x = torch.arange(8.0)
    assert against_float64(x.neg_, [x], torch.neg, [x])()
    assert not against_float64(lambda: None, [x], torch.neg, [x])()


def test_heads_are_put_back_together():
    x = torch.arange(24.0).view(1, 3, 4, 2)
    assert torch.equal(*by_head(torch.neg)(x), -x)
    total, product = by_head(lambda a, b: (a + b, a * b))(x, x)
    assert torch.equal(total, 2 * x) and torch.equal(product, x * x)
