import random
import warnings

import pytest

from anytile import cuda, runtime
from anytile.cuda import Loader, occupancy
from anytile.gpu import planning
from anytile.gpu.layouts import assignment
from anytile.gpu.linear_layout import Layout
from tests.cuda import harness


def _simulate_and_assemble(function, grid, arguments, overrides, hints):
    is_cluster = overrides.mapping and overrides.mapping.blocks > 1
    needs_hopper = is_cluster or overrides.loader is Loader.TMA
    named = cuda.named_arch()
    capabilities = (named.capability,) if named else (90,) if needs_hopper else (80, 90)
    for sm in capabilities:
        harness.assemble(function, sm, overrides, hints)
    harness.simulate(function, grid, arguments, overrides, hints, sm=capabilities[0])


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
def texts(monkeypatch):
    """The PTX of each kernel that is simulated."""
    found, simulate = [], cuda.SimulatedTarget.compile

    def record(target, function, hints):
        found.append(target.real.compile(function, hints).text)
        return simulate(target, function, hints)

    monkeypatch.setattr(cuda.SimulatedTarget, "compile", record)
    with runtime.interpreting("cuda"):
        yield found


@pytest.fixture
def one_block_per_sm(monkeypatch):
    """Small tiles on eight warps are treated like those that fill an SM."""
    monkeypatch.setattr(occupancy, "_OTHER_REGISTERS", 255)
    monkeypatch.setattr(planning, "_enough_threads", lambda dots: 1024)


@pytest.fixture(params=["planned", "scrambled"])
def layouts(request, monkeypatch):
    """Scrambled, every operation but a dot gets a random layout of its own."""
    rng = random.Random(request.node.name)

    def scramble(chosen, node, layout):
        if node not in chosen.accumulators:
            count = chosen.mapping.thread_bits
            order = [*layout.bits, *[0] * max(count - len(layout.bits), rng.randrange(2))]
            rng.shuffle(order)
            layout = Layout.of(order[count:], order[:count])
        chosen._layouts[node] = layout

    if request.param == "scrambled":
        monkeypatch.setattr(assignment.Assignment, "_choose", scramble)
