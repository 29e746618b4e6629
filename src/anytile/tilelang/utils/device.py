"""The device that made-up tensors go to."""

from anytile.tilelang._host.arguments import default_device as get_current_device

__all__ = ["get_current_device"]
