import pytest
import torch

import anytile.tilelang as tilelang
import anytile.tilelang.language as T
from examples import kernels

RUN = "-m", "anytile", "run"


def test_the_transformer_follows_pytorch(python):
    assert "step 29" in python(*RUN, "transformer.py", "cuda")


@pytest.mark.long
def test_inductor_works_under_run(python):
    assert "inductor on cpu" in python(*RUN, "compiled.py")


@pytest.mark.long
def test_inductor_says_why_it_finds_no_triton(python):
    script = "from torch._inductor.exc import TritonMissing; raise TritonMissing(None)"
    said = python("-c", f"import anytile, torch._dynamo; anytile.install(); {script}", status=1)
    assert "was called after torch._dynamo was imported" in said


@T.prim_func
def _add(a: T.float32, x: T.Tensor((4,)), y: T.Tensor((4,)), out: T.Tensor((4,))):
    with T.Kernel(1):
        for i in T.Parallel(4):
            out[i] = a * x[i] + y[i]


@pytest.mark.filterwarnings("error:Dynamo")
@pytest.mark.parametrize("axpy", [*kernels.AXPY.values(), tilelang.compile(_add)])
def test_dynamo_breaks_its_graph_at_a_launch_and_does_not_trace_the_compiler(axpy):
    graphs = []

    def backend(graph, inputs):
        graphs.append([x.name for x in graph.graph.nodes if x.op.startswith("call")])
        return graph

    def around(x, out):
        axpy(2.0, x.neg(), x, out)
        return out.abs()

    torch.compiler.reset()
    compiled = torch.compile(around, backend=backend)
    for size in (1.0, 2.0):
        assert compiled(torch.full((4,), size), torch.zeros(4)).tolist() == [size] * 4
    assert graphs == [["neg"], ["abs_1"]]
    traced = {code.co_name for code in torch._dynamo.utils.orig_code_map.values.values()}
    assert "around" in traced
    assert not traced & {"_dispatch", "_specialize", "_trace", "_split", "_run", "_start"}
