"""Puts each gradient where its tensor is. Autograd computes them out of the mapping's sight."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge, Node

from anytile.compat.devices import dispatch, places
from anytile.compat.devices.callers import Function, replaces

__tracebackhide__ = True

Gradients = tuple[Tensor | None, ...]

_GIVEN_AT = "_anytile_gradients_place"


def runs_at(node: Node, place: torch.device) -> None:
    """Says where a node computes its gradients, if that is not where it is given them."""
    node.metadata[places.MARK] = place


def move_back(node: Node, source: torch.device, target: torch.device) -> None:
    """Makes the node of a move copy its gradient back to `source`."""

    def move(gradients: Gradients, given: Gradients) -> Gradients:
        places.settle(gradients, target)
        return tuple(None if x is None else x.to(source) for x in gradients)

    runs_at(node, source)
    node.register_hook(move)


def _nodes(roots: list[tuple[Node, torch.device]]) -> Iterator[tuple[Node, torch.device]]:
    """Each node of a graph, with the place of the gradients that it is given."""
    seen = set()
    while roots:
        node, place = roots.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node, place
            place = node.metadata.get(places.MARK, place)
            roots += [(child, place) for child, _ in node.next_functions]


def _apply(original: Function, node: BackwardCFunction, *gradients: object) -> object:
    """A hook would come too early to see the zeros that stand for unused outputs' gradients."""
    if places.gpu.used:
        places.settle(gradients, node.metadata.get(_GIVEN_AT, places.default.place))
    return original(node, *gradients)


def _default_to(place: torch.device, *gradients: Gradients) -> None:
    places.default.place = place


def _run_backward(
    original: Function,
    outputs: Sequence[Tensor | GradientEdge],
    gradients: Gradients,
    *args: object,
    **kwargs: object,
) -> object:
    if not places.gpu.used:
        return original(outputs, gradients, *args, **kwargs)
    roots = [
        (x.grad_fn, places.of(x)) if isinstance(x, Tensor) else (x.node, places.common([given]))
        for x, given in zip(outputs, gradients, strict=True)
    ]
    default = places.common(outputs)
    with places.defaulting_to(default), contextlib.ExitStack() as hooks:
        for node, given_at in _nodes(roots):
            # A node that is written in Python makes its tensors in sight, unless it is compiled.
            # So do its hooks, which a module's are, and which run before the one added here.
            if isinstance(node, BackwardCFunction):
                node.metadata[_GIVEN_AT] = given_at
                inside = node.metadata.get(places.MARK, places.HOST)
                hooks.enter_context(node.register_prehook(partial(_default_to, inside)))
                hooks.enter_context(node.register_hook(partial(_default_to, default)))
            elif dispatch.overridden and given_at != default:
                hooks.enter_context(node.register_prehook(partial(_default_to, given_at)))
                hooks.enter_context(node.register_hook(partial(_default_to, default)))
        return original(outputs, gradients, *args, **kwargs)


def install() -> None:
    replaces(torch.autograd.graph, "_engine_run_backward")(_run_backward)
    for name in vars(BackwardCFunction).keys() & {"apply", "apply_boxed"}:  # the second is recent
        replaces(BackwardCFunction, name)(_apply)
