"""The comparison of expressions, with anytile standing in for the original."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from conformance.expressions import cutile, tilelang, triton
from conformance.expressions.__main__ import compare
from conformance.expressions.cases import Form, Literal, Variable
from conformance.expressions.comparison import Difference

OPERANDS = (Variable("int8"), Variable("float32"), Literal(3))


def tally_of(language, theirs, ours, folder, differences=()):
    def implementation(function):
        made = language.anytile()
        made.namespace["module"] = SimpleNamespace(function=function)
        return lambda: made

    planted = replace(
        language,
        original=implementation(theirs),
        anytile=implementation(ours),
        differences=differences,
    )
    with np.errstate(all="ignore"):
        return compare(planted, [Form("module.function(a)", over=OPERANDS)], folder)


@pytest.mark.parametrize("language", [triton.LANGUAGE, cutile.LANGUAGE, tilelang.LANGUAGE])
def test_it_finds_another_type_another_value_and_a_refusal(language, tmp_path):
    same = tally_of(language, lambda x: ~x, lambda x: ~x, tmp_path)
    assert (same.refused, same.agreed, same.by_value, same.unlisted) == (1, 2, 2, [])

    others = tally_of(language, lambda x: x * x, lambda x: x * x * x, tmp_path).unlisted
    assert [x.is_of_value for x in others] == [True, True, True]

    (wider,) = tally_of(language, lambda x: x, lambda x: x * 1.0, tmp_path).unlisted
    assert wider.detail == "is float32, not int8"

    (refusal,) = tally_of(language, lambda x: x, lambda x: ~~x, tmp_path).unlisted
    assert (str(refusal.case), refusal.ours) == ("module.function(float32)", None)


def test_a_reason_covers_only_what_it_explains(tmp_path):
    reasons = [Difference("of bytes", lambda x: x.case.types == ["int8"])]
    tally = tally_of(triton.LANGUAGE, lambda x: x, lambda x: -x, tmp_path, reasons)
    assert (tally.listed, len(tally.unlisted)) == ({"of bytes": 1}, 2)
    assert "1 listed with a reason" in str(tally)
