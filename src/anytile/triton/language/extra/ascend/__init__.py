"""The older name of `cann`."""

from anytile.triton.language.extra.ascend import libdevice
