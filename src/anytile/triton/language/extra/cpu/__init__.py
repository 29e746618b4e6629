"""What Triton's CPU back end adds."""

from anytile.triton.language.extra.cpu import libdevice
