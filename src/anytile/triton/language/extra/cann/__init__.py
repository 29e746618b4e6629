"""What the Ascend dialect adds."""

from anytile.triton.language.extra.cann import extension, libdevice
