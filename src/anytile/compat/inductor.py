"""Tells the truth when Inductor finds no Triton: it may be installed, but anytile has its name."""

import sys

_MESSAGE = (
    "torch.compile on a GPU needs the real Triton, which `anytile run` and `anytile.install()` "
    "hide. Start the program with plain `python`, and import anytile.triton, anytile.cutile or "
    "anytile.tilelang directly; or pass backend='aot_eager' to torch.compile"
)


def install() -> None:
    errors = sys.modules["torch._inductor.exc"]

    def explain(error: Exception, first_useful_frame: object) -> None:
        errors.ShortenTraceback.__init__(error, _MESSAGE, first_useful_frame=first_useful_frame)

    errors.TritonMissing.__init__ = explain
