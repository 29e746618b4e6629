"""What the demo needs to know of a kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Example:
    """One job on a float32 matrix, done twice. Each way fills the output that it is given."""

    language: str
    name: str
    kernel: Callable[[np.ndarray, np.ndarray], object]
    numpy: Callable[[np.ndarray, np.ndarray], object]
    output: Callable[[np.ndarray], np.ndarray]
    tolerance: float = 0.0  # of each element's error, as a share of the largest element
