"""Which device PyTorch would launch on."""

import sys
from functools import cache
from importlib.util import find_spec

from anytile import forks, runtime


@cache
def has_gpu() -> bool:
    """Asks PyTorch's own library, as `torch.cuda` may be answering for an absent device."""
    if not (sys.modules.get("torch") or find_spec("torch")):
        return False
    torch = forks.imported("torch")
    return bool(torch.version.cuda and torch._C._cuda_getDeviceCount())


def current_device() -> int:
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and has_gpu() else runtime.HOST
