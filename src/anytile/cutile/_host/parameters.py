"""How an argument travels: from the launch, through the runtime, to the value that a kernel sees.

Most arguments go to the runtime as they are. Only one with a constant inside it is packed first.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Annotated, NamedTuple, get_args, get_origin

from anytile import ir, runtime
from anytile.cutile._host.annotations import (
    ArrayAnnotation,
    ConstantAnnotation,
    ListAnnotation,
    WideScalarAnnotation,
)
from anytile.cutile._language.arrays import Array, ArrayList, array_at
from anytile.cutile._language.dtypes import OF_IR, float8_e8m0fnu, int64
from anytile.cutile._language.memory import Layout
from anytile.cutile._language.tile import Tile
from anytile.errors import LaunchError
from anytile.frontend import UserValue
from anytile.frontend.joins import with_children
from anytile.runtime.arrays import naming

_ByAxis = tuple[tuple[int, int], ...]


class _WithConstants(NamedTuple):
    """An array, with its constant sizes and strides by their axes."""

    array: UserValue
    sizes: UserValue
    strides: UserValue


class _Record(NamedTuple):
    """An instance of a dataclass, whose fields pass as the items of a tuple do."""

    kind: UserValue
    fields: tuple[object, ...]
    others: object  # any attributes that it does not declare, which are constants


@lru_cache(maxsize=256)
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def unwrap(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type | runtime.Static):
        names, held = _field_names(kind := type(value)), runtime.attributes_of(value)
        others = {name: x for name, x in held.items() if name not in names}
        fields = tuple([getattr(value, name) for name in names])
        constants = runtime.Static(SimpleNamespace(**others)) if others else None
        return _Record(runtime.Static(kind), fields, constants)
    return value


@dataclass(frozen=True)
class Parameter:
    """What an annotation says of a parameter, or of an item in one."""

    name: str
    constant: bool = False
    wide: bool = False  # a scalar is an int64
    array: ArrayAnnotation = ArrayAnnotation()  # noqa: RUF009 (frozen)
    items: tuple[Parameter, ...] = ()  # of a tuple; a single one stands for any number

    @staticmethod
    def annotated(name: str, annotation: object) -> Parameter:
        metadata: list[object] = []
        if get_origin(annotation) is Annotated:
            annotation, *metadata = get_args(annotation)
        metadata += [x.element for x in metadata if isinstance(x, ListAnnotation)]
        constant = any(isinstance(x, ConstantAnnotation) for x in metadata)
        wide = any(isinstance(x, WideScalarAnnotation) for x in metadata)
        arrays = [x for x in metadata if isinstance(x, ArrayAnnotation)]
        if [constant, wide, bool(arrays)].count(True) > 1:
            raise TypeError(f"the annotations of `{name}` cannot be combined")
        listed = get_args(annotation) if get_origin(annotation) is tuple and not constant else ()
        items = tuple(Parameter.annotated(name, x) for x in listed if x is not ...)
        return Parameter(name, constant, wide, arrays[0] if arrays else ArrayAnnotation(), items)

    @property
    def slot(self) -> runtime.Slot:
        bit_types = (float8_e8m0fnu.name,)
        return runtime.Slot(
            self.name,
            self.constant,
            shaped=True,
            bit_types=bit_types,
            is_declared=self.needs_packing,
        )

    @property
    def needs_packing(self) -> bool:
        in_items = any(item.constant or item.needs_packing for item in self.items)
        return in_items or bool(self.array.static_shape_dims or self.array.static_stride_dims)

    def _with_items(
        self, value: tuple[object, ...] | list[object]
    ) -> Iterator[tuple[Parameter, object]]:
        if len(self.items) < 2:
            return zip(itertools.repeat(self.items[0] if self.items else self), value)
        if len(self.items) != len(value):
            raise LaunchError(f"`{self.name}` takes {len(self.items)} items, not {len(value)}")
        return zip(self.items, value, strict=True)

    def pack(self, value: object) -> object:
        if not self.needs_packing:
            return value
        if isinstance(value, tuple | list) and not runtime.is_array(value):
            packed = (
                runtime.Static(x) if p.constant else p.pack(x) for p, x in self._with_items(value)
            )
            return with_children(value, list(packed))
        if self.items:
            raise LaunchError(f"`{self.name}` takes a tuple, not {type(value).__name__}")
        with naming(self.name):
            array = runtime.as_array(value)
        sizes = self._picked(array.shape, self.array.static_shape_dims)
        return _WithConstants(
            value, sizes, self._picked(array.strides, self.array.static_stride_dims)
        )

    def _picked(self, numbers: tuple[int, ...], axes: tuple[int, ...]) -> runtime.Static:
        if any(not -len(numbers) <= axis < len(numbers) for axis in axes):
            raise LaunchError(
                f"`{self.name}` has rank {len(numbers)}, so it lacks one of the axes {axes}"
            )
        return runtime.Static(tuple((axis % len(numbers), numbers[axis]) for axis in axes))

    def receive(self, value: object) -> object:
        """What the kernel sees of `value`, which the runtime has given."""
        if self.constant:
            return value
        if isinstance(value, ir.Value):
            return Tile(ir.cast(value, ir.I64) if self.wide and value.dtype is ir.I32 else value)
        if isinstance(value, runtime.ArrayValue):
            return self._array(value)
        if isinstance(value, _WithConstants):
            return self._array(*value)
        if isinstance(value, _Record):
            record = object.__new__(value.kind)
            for field, item in zip(dataclasses.fields(record), value.fields, strict=True):
                object.__setattr__(record, field.name, Parameter(self.name).receive(item))
            for name, item in vars(value.others or SimpleNamespace()).items():
                object.__setattr__(record, name, item)
            return record
        if not isinstance(value, tuple | list):
            return value
        items = [parameter.receive(item) for parameter, item in self._with_items(value)]
        arrays = [x for x in items if isinstance(x, Array)]
        if isinstance(value, list) and 0 < len(arrays) == len(items):
            if len({x._form() for x in arrays}) > 1:
                raise LaunchError(f"the arrays in `{self.name}` must have one dtype and one rank")
            return ArrayList(arrays)
        return with_children(value, items)

    def _array(
        self, value: runtime.ArrayValue, sizes: _ByAxis = (), strides: _ByAxis = ()
    ) -> Array:
        def fixed(values: tuple[ir.Value, ...], known: dict[int, int]) -> list[ir.Value]:
            return [
                ir.constant(known[i], x.dtype) if i in known else x for i, x in enumerate(values)
            ]

        dtype = float8_e8m0fnu if value.bit_type else OF_IR[value.dtype]
        return array_at(
            Layout(dtype, value.base, ir.constant(0, ir.I64)),
            fixed(value.shape, dict(sizes)),
            fixed(value.strides, dict(strides)),
            wide=self.array.index_dtype is int64,
        )
