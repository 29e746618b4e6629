"""Dynamo's symbolic values, guards and graph breaks, as the adapters of launches use them."""

from collections.abc import Callable
from typing import NoReturn

import torch
from torch._dynamo import exc
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import Guard

ADDRESSES = "it reaches memory through addresses, so PyTorch cannot know which tensors it uses"


@torch.compiler.assume_constant_result
def is_full_graph() -> bool:
    tx = InstructionTranslator.current_tx()
    return bool(tx.one_graph or tx.export)


def break_graph(kernel: str, reason: str) -> NoReturn:
    """The launch then runs between two graphs. Under `fullgraph=True`, this is an error."""
    explanation = f"A graph cannot hold this launch of `{kernel}`, as {reason}."
    hints = ["Launch it inside a `torch.library.custom_op`."]
    raise exc.unimplemented(
        gb_type="kernel launch", context=kernel, explanation=explanation, hints=hints
    )


def guard_with(holds: Callable[[], bool], kernel: str) -> None:
    """Has the frame compiled again once `holds` is false."""

    def KERNEL_GLOBALS(builder: GuardBuilder, guard: Guard) -> None:
        text = f"holds()  # the globals that {kernel} reads are unchanged"
        builder.add_python_lambda_leaf_guard_to_root(["holds()"], [text], {"holds": holds})

    install_guard(GlobalStateSource().make_guard(KERNEL_GLOBALS))


def example_of(size: int | torch.SymInt) -> int:
    """Its value in the call that is being compiled, without a guard on that."""
    return size if isinstance(size, int) else int(size.node.hint or 2)
