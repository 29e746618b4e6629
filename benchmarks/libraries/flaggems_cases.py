"""FlagGems' Triton kernels for PyTorch's operators, at ed2508bc. They need SQLAlchemy.

FlagGems keeps the first configuration that it runs, so both sides time that one.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import torch

from benchmarks.case import Call
from benchmarks.libraries.case import Case
from benchmarks.libraries.inputs import BF16, F16, F32, indices, library, normal, size, together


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


CASES = {
    "flaggems arithmetic": _case(_arithmetic),
    "flaggems movement": _case(_movement),
    "flaggems reductions": _case(_reductions),
    "flaggems norms": _case(_norms),
    "flaggems indexing": _case(_indexing),
    "flaggems sorting": _case(_sorting),
    "flaggems products": _case(_products),
}
