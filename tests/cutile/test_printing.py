import dataclasses

import numpy as np
import pytest

import anytile.cutile as ct
from anytile.errors import KernelAssertionError


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    name: str


def test_print(run, capsys):
    def kernel(x):
        tile, block = ct.load(x, (ct.bid(0), 0), (1, 2)), ct.bid(0)
        print(tile, (block, tile > 0), 1.5, None, sep="|")
        ct.print(
            f"{tile:+.1e} {block - 1:#x} [{block:<3}] {0.5} 100%d",
            Point(block, f"p{block}"),
            end=".\n",
        )

    run(kernel, np.array([[0.25, -np.inf], [3, np.nan]], np.float16), grid=(2,))
    assert capsys.readouterr().out.splitlines() == [
        "[[0.250000, -inf]]|(0, [[1, 0]])|1.5|None",
        "[[+2.5e-01, -inf]] 0xffffffff [0  ] 0.500000 100%d Point(x=0, name='p0').",
        "[[3.000000, nan]]|(1, [[1, 0]])|1.5|None",
        "[[+3.0e+00, nan]] 0 [1  ] 0.500000 100%d Point(x=1, name='p1').",
    ]


def test_printf(run, capsys):
    def kernel():
        row = ct.arange(2, dtype=ct.int64) * 9 - 1
        ct.printf("%03lld %llu %#o %% %5.2f %a\n", row, row, 8, row.astype(ct.float8_e5m2), 0.75)

    run(kernel)
    expected = "[-01, 008] [18446744073709551615, 8] 010 % [-1.00,  8.00] 0x1.8p-1\n"
    assert capsys.readouterr().out == expected


def test_a_failed_assertion_ends_its_block(run):
    @ct.kernel
    def kernel(x):
        tile = ct.load(x, 0, 4)
        ct.assert_(tile < 2, "too big")
        ct.store(x, 0, tile + 1)

    x = np.array([0, 1, 0, 0], np.int32)
    run(kernel, x)
    with pytest.raises(KernelAssertionError, match=r"too big(.|\n)*ct.assert_\(tile < 2"):
        run(kernel, x)
    assert x.tolist() == [1, 2, 1, 1]
