import numpy as np
import pytest

from fuzz import trials, ways
from fuzz.generator import generate
from fuzz.printers import source_of


def test_only_the_sign_of_zero_and_the_payload_of_nan_may_differ():
    expected = {"a": np.array([0.0, np.nan, 1.0, 2.0, np.nan], np.float32)}
    found = {"a": np.array([-0.0, -np.nan, 1 + 2**-23, np.nan, 0], np.float32)}
    assert trials.mismatch(expected, found).places == [2, 3, 4]


@pytest.mark.torch
@pytest.mark.parametrize("seed", [3, 4, 14])
def test_the_launch_for_a_card_works_on_host_tensors_too(seed):
    program, expected = generate(seed)
    assert not trials.mismatch(expected, ways.run_on_tensors(program, source_of(program), "cpu"))
