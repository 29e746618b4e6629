"""`python -m conformance.expressions LANGUAGE FOLDER`: the command line, and the counts."""

import runpy
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from types import FunctionType
from typing import Annotated

import numpy as np
import typer

from conformance.expressions import cutile, tilelang, triton
from conformance.expressions.cases import Form, Kind, cases
from conformance.expressions.comparison import Implementation, Language, Mismatch, mismatch

_LANGUAGES = {"triton": triton.LANGUAGE, "cutile": cutile.LANGUAGE, "tilelang": tilelang.LANGUAGE}
Name = StrEnum("Name", list(_LANGUAGES))


@dataclass
class Tally:
    """Only what the original accepts is compared."""

    refused: int = 0
    agreed: int = 0
    by_value: int = 0
    listed: Counter[str] = field(default_factory=Counter)
    unlisted: list[Mismatch] = field(default_factory=list)

    def __str__(self) -> str:
        compared = self.agreed + self.listed.total() + len(self.unlisted)
        lines = [
            f"{compared:7,} compared; the original refuses another {self.refused:,}",
            f"{self.agreed:7,} agreed, {self.by_value:,} of them in value as well as in type",
            f"{self.listed.total():7,} listed with a reason",
            *(f"{count:14,} {reason}" for reason, count in self.listed.most_common()),
            f"{len(self.unlisted):7,} differ",
        ]
        return "\n".join(lines)


def _functions(file: Path, count: int, implementation: Implementation) -> list[FunctionType]:
    defined = runpy.run_path(str(file), implementation.namespace)
    return [defined[f"form{i}"] for i in range(count)]


def compare(language: Language, forms: Sequence[Form], folder: Path) -> Tally:
    """The forms are written to a file in `folder`, as cuTile's front end reads source."""
    file, tally = folder / "forms.py", Tally()
    file.write_text("\n\n".join(form.source(f"form{i}") for i, form in enumerate(forms)))
    original, anytile = language.original(), language.anytile()
    functions = (_functions(file, len(forms), x) for x in (original, anytile))
    for form, their_function, our_function in zip(forms, *functions, strict=True):
        for case in cases(form, language.types):
            try:
                theirs = original.evaluate(their_function, case.operands)
            except Exception:
                tally.refused += 1
                continue
            try:
                ours = anytile.evaluate(our_function, case.operands)
            except Exception as error:
                found = Mismatch(case, theirs, None, f"is refused: {str(error).splitlines()[0]}")
            else:
                found = mismatch(case, theirs, ours)
            if found is None:
                tally.agreed += 1
                has_values = theirs.values is not None and ours.values is not None
                if has_values and form.kind is not Kind.TYPE_ONLY:
                    tally.by_value += 1
            elif listed := next((x for x in language.differences if x.explains(found)), None):
                tally.listed[listed.reason] += 1
            else:
                tally.unlisted.append(found)
    return tally


def main(
    name: Annotated[Name, typer.Argument(metavar="LANGUAGE")],
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="Where the original is installed.")
    ],
    keyword: Annotated[str, typer.Option("-k", help="Only forms that contain this.")] = "",
) -> None:
    """Compare operators and maths functions with the original's. The status is 1 if any differs."""
    language = _LANGUAGES[name]
    if not (folder / language.package).is_dir():
        raise typer.BadParameter(f"{folder} has no {language.package}")
    if not (forms := [form for form in language.forms if keyword in form.text]):
        raise typer.BadParameter("no form matches")
    sys.path.insert(0, str(folder.resolve()))
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        tally = compare(language, forms, Path(scratch))
    for found in tally.unlisted:
        print(found.case, found.detail)
    print(tally)
    raise typer.Exit(1 if tally.unlisted or not tally.agreed else 0)


if __name__ == "__main__":
    typer.run(main)
