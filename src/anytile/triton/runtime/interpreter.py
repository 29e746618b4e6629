"""Kept for PyTorch, which imports it under TRITON_INTERPRET=1."""


class InterpretedFunction:
    """No kernel is one. A `JITFunction` goes to anytile's interpreter when it has to."""
