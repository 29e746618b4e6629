"""Runs tile kernels unchanged, natively, on a CPU or an NVIDIA GPU.

The public interface is `install`, `anytile.errors`, `anytile.notebook`, the language packages and
the `anytile` command. Every other package is private, and may change in any release.

PYTEST_DONT_REWRITE: pytest would warn that it cannot rewrite this package, which has a plugin.
"""

__all__ = ["__version__", "install"]
__version__ = "0.1.0"


def install(card: str | None = None) -> None:
    """Makes the kernel languages' imports resolve to anytile, and maps absent devices to the CPU.

    This is what `anytile run` does before it starts a script. Calling it again changes nothing.
    `card` is its option `--as`: "h100", "a100", "ascend-a2" or "cpu".
    """
    from anytile import compat

    compat.install(card)
