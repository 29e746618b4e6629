"""A Gluon kernel can be defined and tuned for, and refuses to run."""

import functools
from collections.abc import Callable
from typing import NoReturn

from anytile.errors import Location
from anytile.triton._errors import UnsupportedLanguageConstruct
from anytile.triton._host.jit import JITFunction, constexpr_function


class GluonJITFunction(JITFunction):
    def is_gluon(self) -> bool:
        return True

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedLanguageConstruct(
            f"`{self.__name__}` is a Gluon kernel, and anytile does not support Gluon",
            Location(self.fn.__code__.co_filename, self.def_file_line_number),
            hint="if its library has a Triton kernel for the same job, choose that one",
        )

    run = __call__


def jit(fn: Callable[..., object] | None = None, **options: object) -> object:
    if fn is None:
        return functools.partial(GluonJITFunction, **options)  # type: ignore[arg-type]
    return GluonJITFunction(fn, **options)  # type: ignore[arg-type]
