"""Maps the devices that a script names onto those that the machine has.

This package is imported only once the user has imported PyTorch.
"""

import functools
import sys
from typing import NoReturn

import torch

from anytile import cards
from anytile.compat.aliases import after_import
from anytile.compat.devices import modes, npu
from anytile.errors import AnytileError


def _refuse_to_compile(cause: Exception, *args: object, **kwargs: object) -> NoReturn:
    raise AnytileError(
        f"the device mapping cannot follow torch.compile in PyTorch {torch.__version__}",
        hint="use PyTorch 2.10 to 2.14, or import anytile.triton, anytile.cutile or "
        "anytile.tilelang directly and start the program with plain `python`",
    ) from cause


def _adapt_dynamo(mode: modes.Mapping) -> None:
    """Dynamo's insides change between releases. Optimisers import it too, and must still work."""
    try:
        from anytile.compat.devices import tracing

        tracing.install(mode)
    except (AttributeError, ImportError) as error:
        vars(sys.modules["torch._dynamo"])["optimize"] = functools.partial(
            _refuse_to_compile, error
        )


def _adapt_saved_code() -> None:
    from anytile.compat.devices import saved_code

    saved_code.install()


def _enter(mode: modes.Mapping) -> None:
    modes.enter_everywhere(mode)
    after_import("torch._dynamo", functools.partial(_adapt_dynamo, mode))


@functools.cache
def _map_npu_to_the_gpu() -> None:
    _enter(npu.NpuIsCuda())


def _stand_in(card: cards.Card) -> None:
    from anytile.compat.devices import (
        attention,
        autocast,
        copies,
        dispatch,
        generators,
        gradients,
        graphs,
        host_api,
        places,
        shortcuts,
        streams,
    )

    cards.shown, cards.check_places = card, places.check_launch
    for part in (host_api, streams, autocast, generators, copies, gradients):
        part.install()
    mode = shortcuts.CpuIsGpu()
    dispatch.install(mode)
    after_import(attention.MODULE, attention.install)
    after_import(graphs.MODULE, graphs.install)
    after_import("torch._inductor.runtime.triton_heuristics", _adapt_saved_code)
    _enter(mode)


def install() -> None:
    if cards.chosen is cards.CPU:
        return
    # Unlike `is_available`, this does not start the driver, which would break a later fork.
    if not torch.cuda.device_count():
        _stand_in(cards.chosen or cards.H100)
    elif cards.allows_npu():
        npu.when_mentioned(_map_npu_to_the_gpu)
    if cards.allows_npu():
        npu.install()
    if cards.chosen is cards.ASCEND_A2:
        npu.ask()
