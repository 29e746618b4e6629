"""The fixed workloads as suites. Their files stay as they are; their dots get a stricter check."""

import importlib
import inspect
import sys
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.case import Case, Cases, against_float64, by_head

# By the first word of a case's name: its result, and the names that its PyTorch call reads.
_EXACT = {
    "matmul": (torch.mm, ["a", "b"]),
    "attention": (by_head(F.scaled_dot_product_attention), ["q", "key", "v"]),
}


def _adapt(workload: Any) -> Case:
    case = Case(workload.kernel, workload.torch, workload.agrees, workload.bytes, workload.flops)
    if not workload.flops:
        return case
    reference, names = _EXACT[workload.name.split()[0]]
    inputs = [inspect.getclosurevars(workload.torch).nonlocals[name] for name in names]
    case.agrees = lambda: (
        workload.agrees() and against_float64(case.kernel, [case.kernel()], reference, inputs)()
    )
    if reference is torch.mm and inputs[0].is_cpu and inputs[0].dtype == torch.float32:
        a, b = (x.numpy() for x in inputs)
        case.numpy = partial(np.matmul, a, b, out=np.empty((len(a), b.shape[1]), a.dtype))
    return case


def cases(device: str, shrink: int, folder: str, language: str) -> Cases:
    sys.path.insert(0, folder)
    for workload in importlib.import_module("cases").LANGUAGES[language](device, shrink):
        yield workload.name, partial(_adapt, workload)
