"""Compares results that are too large to keep whole."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Sample = NDArray[np.float64]


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def spread(x: Tensor, count: int) -> Tensor:
    """About `count` elements. The step is odd, so that it does not stay in a few columns."""
    return x.detach().flatten()[:: x.numel() // count | 1]


def sample(x: Tensor, count: int = 50_000) -> Sample:
    return spread(x, count).double().cpu().numpy()


def fingerprint(x: Tensor, count: int = 1009) -> list[Sample]:
    """A sample, and sums that every element but a short tail is part of."""
    rows = x[: len(x) - len(x) % count].view(-1, count)
    sums = rows.to(torch.float32, copy=True).nan_to_num_(0, 0, 0).sum(0)
    return [sample(x, count), sums.double().cpu().numpy()]


def difference(got: Sample, want: Sample) -> float:
    """The error's norm over the result's. Infinities and NaNs must be in the same places."""
    if got.shape != want.shape:
        return math.inf
    if not (differs := (got != want) & ~(np.isnan(got) & np.isnan(want))).any():
        return 0.0
    with np.errstate(all="ignore"):
        error = np.linalg.norm((got - want)[differs]) / np.linalg.norm(want[np.isfinite(want)])
    return math.inf if math.isnan(error) else float(error)


def differences(got: Sequence[Sample], want: Sequence[Sample]) -> list[float]:
    return list(map(difference, got, want)) if len(got) == len(want) else [math.inf]
