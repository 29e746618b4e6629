"""FlagGems' Triton kernels for PyTorch's operators, at ed2508bc. They need SQLAlchemy.

FlagGems keeps the first configuration that it runs, so both sides time that one.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import torch
import torch.nn.functional as F

from benchmarks.case import Call
from benchmarks.libraries.case import Case
from benchmarks.libraries.inputs import (
    BF16,
    F16,
    F32,
    indices,
    library,
    normal,
    size,
    together,
    with_gradients,
)


def _case(calls: Callable[[ModuleType], Sequence[Call]]) -> Case:
    def make() -> Call:
        os.environ.update(GEMS_VENDOR="nvidia", FLAGGEMS_CACHE_DIR=tempfile.mkdtemp())
        return together(*calls(library("flag_gems")))

    return Case(make, 30, is_extra=True)


def _matrix(dtype: torch.dtype = F16) -> torch.Tensor:
    return normal(size(8192), 4096, dtype=dtype)


def _images(dtype: torch.dtype = F16) -> torch.Tensor:
    return normal(size(32), 256, 56, 56, dtype=dtype)


def _arithmetic(gems: ModuleType) -> list[Call]:
    x, y, wide, whole = _matrix(), _matrix(), _matrix(F32), indices(1000, size(8192), 4096).int()
    return [
        partial(gems.add, x, y[0]),
        partial(gems.mul, x, y.view(4096, -1).T),
        partial(gems.gelu, x),
        partial(gems.gelu_backward, x, y),
        partial(gems.tanh, x),
        partial(gems.sigmoid, x),
        partial(gems.sin, x),
        partial(gems.erf, wide),
        partial(gems.log, x.abs()),
        partial(gems.pow_tensor_tensor, x.abs(), y),
        partial(gems.true_divide, x, y),
        partial(gems.floor_divide, whole, whole + 1),
        partial(gems.where_self, x > 0, x, y),
        partial(gems.isclose, x, y),
        partial(gems.lt, x, y),
    ]


def _movement(gems: ModuleType) -> list[Call]:
    x, images = _matrix(), _images()
    return [
        partial(gems.cat, [x, x], 1),
        partial(gems.flip, x, (1,)),
        partial(gems.triu, x),
        partial(gems.pad, images, (1, 1, 1, 1)),
        partial(gems.repeat, x[:1024], (4, 2)),
        partial(gems.masked_fill, x, x > 0, 2.0),
        partial(gems.upsample_nearest2d, images, (112, 112)),
        partial(gems._upsample_bicubic2d_aa, images[:2].float(), (112, 112)),
        partial(gems.max_pool2d_with_indices, images, 3, 2, 1),
        partial(gems.avg_pool2d, images, 3, 2, 1),
        partial(gems.kron, x[:64, :64], x[:128, :64]),
    ]


def _reductions(gems: ModuleType) -> list[Call]:
    x, wide, images = _matrix(), _matrix(F32), _images()
    return [
        partial(gems.sum, wide),
        partial(gems.sum_dim, x, [0]),
        partial(gems.sum_dim, x, [1]),
        partial(gems.mean_dim, images, [1]),
        partial(gems.amax, x, [1]),
        partial(gems.max_dim, x, 1),
        partial(gems.argmax, x, 0),
        partial(gems.var_mean, x, [1]),
        partial(gems.vector_norm, x, 2, [1]),
        partial(gems.any_dim, x > 4, 1),
        partial(gems.cumsum, wide, 1),
        partial(gems.cumsum, wide, 0),
        partial(gems.cummax, x, 1),
        partial(gems.softmax, x, 1),
        partial(gems.softmax, images, 1),
        partial(gems.log_softmax, x, 1),
        partial(gems.softmax_backward, x, x, 1, F16),
    ]


def _norms(gems: ModuleType) -> list[Call]:
    x, images, weight = _matrix(), _images(), normal(4096, dtype=F16)
    mean, channels = normal(len(x), dtype=F16), weight[:256]
    groups = len(images), 256, 56 * 56, 32
    running = channels.clone(), channels.abs()
    return [
        partial(gems.layer_norm, x, (4096,), weight, weight),
        partial(gems.layer_norm, x.view(-1, 128), (128,), weight[:128], weight[:128]),
        partial(gems.layer_norm_backward, x, x, (4096,), mean, mean, weight, weight, [True] * 3),
        partial(gems.rms_norm, x, (4096,), weight),
        partial(gems.group_norm, images, channels, channels, *groups),
        partial(gems.batch_norm, images, channels, channels, *running, True),
        partial(gems.weight_norm_interface, x, mean[:, None], 0),
        partial(gems.cross_entropy_loss, x, indices(4096, len(x))),
    ]


def _indexing(gems: ModuleType) -> list[Call]:
    x, wide = _matrix(), _matrix(F32)
    rows, columns = indices(len(x), 16384), indices(4096, len(x), 1024)
    return [
        partial(gems.embedding, x, rows),
        partial(gems.embedding_backward, wide, rows[: len(x)], len(x)),
        partial(gems.gather, x, 1, columns),
        partial(gems.scatter_add_, wide.clone(), 1, columns, wide),
        partial(gems.index_select, x, 0, rows),
        partial(gems.index_add, wide, 0, rows[: len(x)], wide),
    ]


def _sorting(gems: ModuleType) -> list[Call]:
    x = normal(size(1024), 4096, dtype=F32)
    return [partial(gems.topk, x, 8), partial(gems.sort, x)]


def _products(gems: ModuleType) -> list[Call]:
    x, batch = normal(size(4096, 128), 4096), normal(size(16), 1024, 1024)
    images, filters = _images(BF16), normal(256, 256, 3, 3)
    return [
        partial(gems.addmm, x[0], x, normal(4096, 4096)),
        partial(gems.bmm, batch, batch),
        partial(gems.mv, x, x[0]),
        partial(gems.conv2d, images, filters, None, 1, 1),
    ]


def _dispatched(gems: ModuleType, *calls: Call) -> list[Call]:
    """Calls of PyTorch's own operators, which FlagGems takes over."""

    def call() -> object:
        with gems.use_gems():
            return [each() for each in calls]

    return [call]


def _special(gems: ModuleType) -> list[Call]:
    x, wide, whole = _matrix(BF16), _matrix(F32), indices(1000, size(4096), 4096)
    unary = torch.cos, torch.tan, torch.atan, torch.exp, torch.log1p, F.softplus, F.elu, F.glu
    return _dispatched(
        gems,
        *[partial(function, x) for function in unary],
        partial(torch.lerp, x, x.flip(0), 0.3),
        partial(torch.remainder, wide, 0.7),
        partial(torch.remainder, whole, 7),
        partial(torch.polar, wide, wide),
        partial(torch.nan_to_num, x),
        partial(torch.mul, wide.double(), 3.0),
        partial(torch.Tensor.contiguous, _images().permute(0, 2, 3, 1)),
    )


def _statistics(gems: ModuleType) -> list[Call]:
    x, wide, images = _matrix(), _matrix(F32), _images()
    return _dispatched(
        gems,
        partial(torch.prod, 1 + wide / 1000, 1),
        partial(torch.std, x, 0),
        partial(torch.argmin, x, 1),
        partial(torch.argmax, wide),
        partial(torch.min, images, 1),
        partial(torch.count_nonzero, x, 1),
        partial(torch.all, x > -9),
        partial(torch.dot, wide.flatten(), wide.flatten()),
        partial(torch.cumsum, wide.flatten().abs(), 0),
        partial(torch.logsumexp, x, 1),
        partial(torch.softmax, x.view(-1, 64), 1),
        partial(torch.softmax, x, 0),
        partial(torch.log_softmax, normal(size(512), 50257), 1),
        partial(F.mse_loss, x, x.flip(0)),
    )


def _gradients(gems: ModuleType) -> list[Call]:
    x, images, channels = _matrix(), _images(), normal(256, dtype=F16)
    labels = indices(4096, len(x))
    return _dispatched(
        gems,
        with_gradients(lambda x, w, b: F.group_norm(x, 32, w, b), images, channels, channels),
        with_gradients(lambda x: F.max_pool2d(x, 2, 2), images),
        with_gradients(lambda x: F.avg_pool2d(x, 2, 2), images),
        with_gradients(lambda x: F.nll_loss(x.log_softmax(1), labels), x),
    )


def _arranging(gems: ModuleType) -> list[Call]:
    x, wide, images = _matrix(), _matrix(F32), _images()
    rows, ordered = torch.randperm(len(x)).cuda(), wide[0].sort().values
    return _dispatched(
        gems,
        partial(torch.stack, [x, x], 1),
        partial(torch.tril, images),
        partial(torch.repeat_interleave, x, 2, 1),
        partial(torch.roll, x, 3, 1),
        partial(torch.diag_embed, x[:128, :512]),
        partial(torch.index_put, x, (rows,), x),
        lambda: x[:, rows[:1024] % 4096],
        partial(torch.slice_scatter, x, x[:, :2048], 1, 0, 4096, 2),
        partial(torch.searchsorted, ordered, wide[:1024]),
        partial(F.pad, images, (1, 1, 1, 1), "reflect"),
        partial(F.interpolate, images[:8], scale_factor=2, mode="bilinear"),
        partial(torch.outer, x[0], x[1]),
    )


def _attention(gems: ModuleType) -> list[Call]:
    q, k, v = (normal(size(4), 16, 2048, 128, dtype=F16) for _ in range(3))
    signal, filters = normal(size(16), 256, 4096, dtype=F16), normal(256, 256, 3, dtype=F16)
    return [
        partial(gems.scaled_dot_product_attention, q, k, v, is_causal=True),
        partial(gems.conv1d, signal, filters, None, 1, 1),
        partial(gems.baddbmm, q[0, :, :, :1], q[0], k[0].mT),
    ]


CASES = {
    "flaggems arithmetic": _case(_arithmetic),
    "flaggems movement": _case(_movement),
    "flaggems reductions": _case(_reductions),
    "flaggems norms": _case(_norms),
    "flaggems indexing": _case(_indexing),
    "flaggems sorting": _case(_sorting),
    "flaggems products": _case(_products),
    "flaggems special functions": _case(_special),
    "flaggems statistics": _case(_statistics),
    "flaggems gradients": _case(_gradients),
    "flaggems arranging": _case(_arranging),
    "flaggems attention": _case(_attention),
}
