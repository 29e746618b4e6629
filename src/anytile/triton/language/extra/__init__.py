"""What particular devices add to the language."""

from anytile.triton.language.extra import ascend, cann, cpu, cuda, hip, libdevice
