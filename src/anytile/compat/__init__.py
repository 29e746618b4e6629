"""Import aliases and device mapping: the only code that patches anything.

Every child process imports this package as it starts, so it must load nothing heavy.
"""

import functools
import os
import sys

from anytile import cards
from anytile.compat import aliases, children, importlib_bootstrap, inductor
from anytile.errors import AnytileError


def _adapt_torch() -> None:
    from anytile import check

    if os.environ.get(check.JOURNAL):  # first, as the mapping knows methods by their identity
        from anytile.compat import unwritten

        unwritten.install()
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
def _install() -> None:
    install_aliases()
    aliases.after_import("torch", _adapt_torch)
    children.inherit()


def is_installed() -> bool:
    return _install.cache_info().currsize > 0


def choose_card(name: str | None) -> None:
    """For this process and its children. With no name, the parent's choice stands, if any."""
    if name is None and (is_installed() or not (name := os.environ.get(cards.VARIABLE))):
        return
    card = cards.named(name)
    if card is not cards.chosen and is_installed() and "torch" in sys.modules:
        raise AnytileError(
            f"it is too late to stand in for {name}, as PyTorch has been shown another card",
            hint=f"start the program with `anytile run --as {name}`",
        )
    cards.chosen, os.environ[cards.VARIABLE] = card, name
    if card is cards.CPU:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def install(card: str | None = None) -> None:
    """Installs the aliases and the device mapping, here and in child processes."""
    choose_card(card)
    _install()
