import random
import warnings

import pytest

from anytile.cuda.pipelines import schedule
from anytile.gpu.layouts import assignment
from anytile.gpu.layouts.linear import Layout
from tests.cuda import harness


def _simulate_and_assemble(function, grid, arguments, thread_mapping, hints):
    for sm in (90,) if thread_mapping and thread_mapping.blocks > 1 else (80, 90):
        harness.assemble(function, sm, thread_mapping, hints)
    harness.simulate(function, grid, arguments, thread_mapping, hints, sm=80)


@pytest.fixture(
    params=[
        pytest.param(harness.simulate, id="simulated"),
        pytest.param(_simulate_and_assemble, id="assembled", marks=pytest.mark.long),
        pytest.param(harness.run_on_gpu, id="card", marks=pytest.mark.gpu),
    ]
)
def check(request):
    with warnings.catch_warnings(action="error"):
        yield harness.Checker(request.param)


@pytest.fixture
def alone(monkeypatch):
    """Small tiles on eight warps are treated like those that fill a multiprocessor."""
    monkeypatch.setattr(schedule, "_SUMS_OF_TWO_BLOCKS", 0)


@pytest.fixture(params=["planned", "scrambled"])
def layouts(request, monkeypatch):
    """Scrambled, every operation but a product gets a random layout of its own."""
    rng = random.Random(request.node.name)

    def scramble(plan, node, layout):
        if node not in plan.units:
            count = plan.mapping.thread_bits
            order = [*layout.bits, *[0] * max(count - len(layout.bits), rng.randrange(2))]
            rng.shuffle(order)
            layout = Layout.of(order[count:], order[:count])
        plan._layouts[node] = layout

    if request.param == "scrambled":
        monkeypatch.setattr(assignment.Plan, "_choose", scramble)
