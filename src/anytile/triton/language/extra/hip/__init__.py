"""What Triton's AMD back end adds."""

from anytile.triton.language.extra.hip import libdevice
