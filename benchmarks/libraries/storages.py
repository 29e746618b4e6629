"""Describes the memory of a launch in few bytes, and makes memory that fits the description."""

import torch
from torch import Tensor

from benchmarks.libraries.launches import Storage
from benchmarks.libraries.samples import spread

_MOST_BYTES_KEPT = 2 << 20
_SAMPLED = 1 << 18


def dtype_name(x: Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")


def describe(x: Tensor, is_read: bool) -> Storage:
    """Of all the storage that `x` is a view of. Integers are kept, as they often are indices."""
    memory = x.untyped_storage()
    blank = Storage(dtype_name(x), len(memory))
    if not is_read or len(memory) < x.itemsize:
        return blank
    whole = x.detach().as_strided((len(memory) // x.itemsize,), (1,), 0)
    if x.is_floating_point():
        values = spread(whole, _SAMPLED).cpu().double()
        if not len(values := values[values.isfinite()]):
            return blank
        figures = values.min(), values.max(), values.mean(), values.std(correction=0)
    elif len(memory) <= _MOST_BYTES_KEPT:
        return blank._replace(contents=whole.view(torch.uint8).cpu().numpy().tobytes())
    else:
        figures = spread(whole, _SAMPLED).cpu().long().aminmax()
    return Storage(blank.dtype, blank.size, None, *(figure.item() for figure in figures))


def make(storage: Storage, seed: int, device: str) -> Tensor:
    dtype = getattr(torch, storage.dtype)
    if storage.contents:
        return torch.frombuffer(bytearray(storage.contents), dtype=dtype).to(device)
    count, generator = -(-storage.size // dtype.itemsize), torch.Generator(device).manual_seed(seed)
    least, greatest = storage.least, storage.greatest
    if least == greatest == 0:
        return torch.zeros(count * dtype.itemsize, dtype=torch.uint8, device=device).view(dtype)
    if dtype.is_floating_point:
        values = torch.randn(count, generator=generator, device=device)
        return values.mul_(storage.deviation).add_(storage.mean).clamp_(least, greatest).to(dtype)
    end = min(int(greatest) + 1, torch.iinfo(torch.int64).max)
    return torch.randint(int(least), end, (count,), generator=generator, device=device).to(dtype)
