"""Import aliases and device mapping: the only code that patches anything.

Every child process imports this package as it starts, so it must load nothing heavy.
"""

import functools

from anytile.compat import aliases, children, importlib_bootstrap, inductor


def _adapt_torch() -> None:
    from anytile.compat import devices, triton_ops

    devices.install()
    triton_ops.install()


@functools.cache
def install_aliases() -> None:
    """Makes the kernel languages' imports resolve to ours, in this process alone."""
    aliases.install()
    importlib_bootstrap.install(hides_triton=inductor.is_too_late())
    inductor.install()


@functools.cache
def install() -> None:
    """Installs the aliases and the device mapping, here and in child processes."""
    install_aliases()
    aliases.after_import("torch", _adapt_torch)
    children.inherit()
