import numpy as np
import pytest

from anytile import runtime
from tests.support.building import kernel


def _on_host(mode):
    def run(build, grid, arguments):
        with runtime.interpreting(mode):
            kernel(build).launch(grid, arguments)
        return arguments

    return run


def _on_card(build, grid, arguments):
    import torch

    moved = [torch.from_numpy(x).cuda() if isinstance(x, np.ndarray) else x for x in arguments]
    kernel(build).launch(grid, moved)
    return [x.cpu().numpy() if isinstance(x, torch.Tensor) else x for x in moved]


@pytest.fixture(
    params=[
        pytest.param(_on_host(""), id="cpu"),
        pytest.param(_on_host("cuda"), id="simulated"),
        pytest.param(_on_card, id="card", marks=pytest.mark.gpu),
    ]
)
def agrees(request):
    """Launches what `build` makes through every pass, and compares it with the interpreter."""

    def check(build, grid, *arguments):
        found, expected = (
            run(build, grid, [x.copy() if isinstance(x, np.ndarray) else x for x in arguments])
            for run in (request.param, _on_host("1"))
        )
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(got, wanted)

    return check
