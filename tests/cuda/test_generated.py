"""Seeded random kernels, through the whole compiler."""

import pytest

from tests.support import kernels


@pytest.mark.parametrize(
    "seed", [*range(30), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(30, 500))]
)
def test_simulated(seed):
    kernels.check(seed, "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(500))
def test_on_the_card(seed):
    import torch

    kernels.check(seed, place=lambda x: torch.from_numpy(x).cuda(), fetch=lambda x: x.cpu().numpy())
