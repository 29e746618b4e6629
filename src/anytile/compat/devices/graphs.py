"""Shows the GPU in the FX graphs that users trace, as compilers such as Helion do."""

import sys

from torch import Tensor, fx

from anytile.compat.devices import places
from anytile.compat.devices.callers import Function, caller_is_user, replaces

MODULE = "torch.fx.experimental.proxy_tensor"


def _name_places(module: fx.GraphModule) -> fx.GraphModule:
    """PyTorch records the real device of each new tensor.

    One that it made out of our sight, as for a number in `where`, belongs where it is used.
    """
    marks = {
        node: places.marked(places.storage_of(made))
        for node in module.graph.nodes
        if isinstance(made := node.meta.get("val"), Tensor)
    }
    for node in reversed(marks):
        marks[node] = marks[node] or next(filter(None, map(marks.get, node.users)), None)
        if marks[node] and node.kwargs.get("device") == places.HOST:
            node.update_kwarg("device", marks[node])
    module.recompile()
    return module


def install() -> None:
    @replaces(sys.modules[MODULE], "make_fx")
    def make_fx(original: Function, /, *args: object, **kwargs: object) -> object:
        trace = original(*args, **kwargs)
        assert callable(trace)
        return (lambda *inputs: _name_places(trace(*inputs))) if caller_is_user() else trace
