"""FlexAttention refuses gradients on a CPU, though only its compiled form lacks them."""

import sys

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from anytile.compat.devices import places
from anytile.compat.devices.callers import Function, replaces

MODULE = "torch.nn.attention.flex_attention"


def install() -> None:
    @replaces(sys.modules[MODULE], "_validate_device")
    def validate(original: Function, *tensors: Tensor) -> None:
        if is_dynamo_compiling() or places.common(tensors) is places.HOST:
            original(*tensors)
