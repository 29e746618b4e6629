"""The demo's cuTile kernel."""

import numpy as np

import anytile.cutile as ct
from anytile.cli.demo.example import Example

_ROWS, _COLUMNS = 64, 256


@ct.kernel
def column_sum(x, out, ROWS: ct.Constant[int], COLUMNS: ct.Constant[int]):  # type: ignore[no-untyped-def]
    tiles = x.tiled_view((ROWS, COLUMNS), padding_mode=ct.PaddingMode.ZERO)
    partial = ct.sum(tiles.load((ct.bid(1), ct.bid(0))), axis=0)
    out.tiled_view(COLUMNS).atomic_store_add(ct.bid(0), partial)


def _launch(x: np.ndarray, out: np.ndarray) -> None:
    out.fill(0)
    grid = ct.cdiv(x.shape[1], _COLUMNS), ct.cdiv(x.shape[0], _ROWS)
    ct.launch(None, grid, column_sum, (x, out, _ROWS, _COLUMNS))


EXAMPLES = [
    Example(
        "cuTile",
        "atomic column sum",
        kernel=_launch,
        numpy=lambda x, out: np.sum(x, axis=0, out=out),
        output=lambda x: np.empty(x.shape[1], np.float32),
        tolerance=1e-5,
    )
]
