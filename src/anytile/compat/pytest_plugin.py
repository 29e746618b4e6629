"""The pytest options `--anytile`, `--anytile-check` and `--as`.

Every run of pytest loads this, so it does nothing more unless it has one or is under `anytile run`.
"""

import pytest

from anytile import compat
from anytile.errors import AnytileError, DeviceError


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("anytile")
    group.addoption(
        "--anytile",
        action="store_true",
        help="Compile Triton, cuTile and TileLang kernels with anytile, as `anytile run` does.",
    )
    group.addoption(
        "--anytile-check",
        action="store_true",
        help="The same on the CPU, with the checker on. A finding fails the test that caused it.",
    )
    group.addoption(
        "--as",
        dest="anytile_card",
        metavar="CARD",
        help="Turn on --anytile, and stand in for this card: h100, a100, ascend-a2 or cpu.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, as a `conftest.py` may import the kernel languages."""
    options = early_config.known_args_namespace
    if options.anytile_check:
        from anytile.compat.pytest_checking import Checking

        early_config.pluginmanager.register(Checking(early_config))
    if options.anytile or options.anytile_check or options.anytile_card is not None:
        try:
            compat.install(options.anytile_card)
        except DeviceError as error:
            raise pytest.UsageError(error.message) from None
        except AnytileError as error:
            hint = "a plugin has imported it, so use `anytile run -m pytest`"
            raise pytest.UsageError(f"{error.message}; {hint}") from None


def pytest_sessionstart(session: pytest.Session) -> None:
    """This late, as a `conftest.py` may be what installs anytile."""
    if compat.is_installed():
        from anytile.compat.pytest_launches import Launches

        session.config.pluginmanager.register(Launches(session.config), Launches.NAME)
