"""Seeded random kernels, whose result every target must share with the interpreter.

Values are small whole numbers or NaN, so that no order of summation changes a result. Each program
keeps to its own region of each array, and no store names an element twice, so nothing races.
"""

import math
import random

import numpy as np

from anytile import ir, runtime

REGION = 8192  # elements of an array that belong to one program
MARGIN = 64  # more than overlapping arguments are apart
SIZES = [1, 2, 3, 4, 5, 8, 8, 16, 16, 17, 32, 32, 37, 64, 100, 128, 256]
ARRAYS = ["a", "b", "out", "more", "counts"]
NUMBERS = ["tail", "one", "two", "huge"]


class Generator:
    def __init__(self, seed, values, straight):
        self.random = random.Random(seed)
        *self.arrays, self.counts = values[: len(ARRAYS)]
        self.tail, self.one, self.two, self.huge = values[len(ARRAYS) :]
        self.dtype = self.random.choice([ir.F32, ir.F32, ir.I32, ir.I64, ir.F64])
        self.program = ir.program_id(0) + ir.program_id(1) * ir.num_programs(0)
        self.tiles = []
        self.scalars = [self.program, self.tail]
        self.depth = 0
        self.is_straight = self.chance(0.3) or straight  # all programs take the same path

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, rank=None):
        while True:
            rank = rank or self.random.choice([1, 1, 2, 2, 2, 3])
            shape = tuple(self.random.choices(SIZES, k=rank))
            if math.prod(shape) <= 1024:
                return shape

    def small(self, x):
        return ir.cast(ir.remainder(ir.cast(x, ir.I32), 7), self.dtype)

    def scalar(self, limit):
        chosen = self.random.choice(self.scalars)
        is_shared = self.is_straight and self.depth == 0 and limit > 3
        return ir.remainder(self.tail if is_shared else chosen, limit, "down")

    def index(self, shape, axis):
        """A one-to-one index below the axis's size, as i32 or i64, and which lanes may use it."""
        size, i = shape[axis], ir.coordinates(shape, axis)
        form = self.random.choice(["plain"] * 8 + ["flip", "turn", "bits", "wrap", "byte", "clamp"])
        if form == "flip":
            return (size - 1) - i, ir.TRUE
        if form == "turn":
            return ir.remainder(i + self.scalar(3) * (size // 2), self.one * size), ir.TRUE
        if form == "bits" and size % 2 == 0:
            return i ^ 1, ir.TRUE
        if form == "wrap":  # some lanes pass the largest i32; either kind may be the live one
            past = i + self.huge
            wrapped = self.chance(0.5)
            offsets = ir.as_i64(past) - ir.as_i64(self.huge) + (wrapped << 32)
            return offsets, past < 0 if wrapped else past >= self.huge
        if form == "byte" and size == 256:
            return ir.cast(ir.cast(i + self.scalar(3), ir.U8), ir.I32), ir.TRUE
        if form == "clamp":
            limit = self.scalar(size + 1) + size // 2
            clamped = ir.minimum(i, limit) if self.chance(0.5) else ir.select(i < limit, i, 0)
            return clamped, i < limit
        return i, ir.TRUE

    def mask(self, shape):
        mask = ir.broadcast(ir.TRUE, shape)
        for axis, size in enumerate(shape):
            i = ir.coordinates(shape, axis, self.random.choice([ir.I32, ir.I32, ir.I64, ir.U32]))
            limit = ir.cast(
                self.scalar(size + 1) + self.random.choice([0, size // 2, size]), i.dtype
            )
            forms = [
                i < limit,
                i * 3 <= limit,
                limit - i > 1,
                i + size >= limit,
                ir.equal(i, limit),
            ]
            mask &= self.random.choice([*forms, forms[0], *[ir.TRUE] * 7])
        if self.chance(0.1):
            mask &= self.scalar(3) > 0
        if self.chance(0.1):
            mask &= self.tile(shape) > -2
        return mask

    def offsets(self, shape):
        """In elements, within the program's region, and the lanes that may use them."""
        axes = list(reversed(range(len(shape))))
        if self.chance(0.25):
            self.random.shuffle(axes)
        pitch = self.random.choice([1, 1, 1, 1, self.one, self.two])
        start = self.program * REGION + MARGIN + self.random.choice([0, 0, 16, 1, self.scalar(8)])
        offsets, mask = ir.broadcast(start, shape), self.mask(shape)
        for axis in axes:
            index, live = self.index(shape, axis)
            if index.dtype is not offsets.dtype:
                index, offsets = ir.as_i64(index), ir.as_i64(offsets)
            stride = ir.cast(pitch, index.dtype) if isinstance(pitch, ir.Value) else pitch
            offsets, mask = offsets + index * stride, mask & live
            pitch = pitch * (shape[axis] + (shape[axis] > 3 and self.chance(0.3)))
        return ir.as_i64(offsets), mask

    def access(self, array, shape):
        if self.chance(0.8):
            offsets, mask = self.offsets(shape)
            return ir.Access.gather(array.base, offsets * array.dtype.size, mask)
        strides = [math.prod(shape[k + 1 :]) * array.dtype.size for k in range(len(shape))]
        lows = [self.scalar(3) if self.chance(0.2) else 0 for _ in shape]
        highs = [self.scalar(2 * n) + 1 if self.chance(0.4) else n for n in shape]
        start = (self.program * REGION + MARGIN) * array.dtype.size
        return ir.Access.view(array.base, shape, start, strides, lows, highs)

    def load(self, shape):
        array = self.random.choice(self.arrays)
        other = self.random.choice([None, ir.constant(3, array.dtype)])
        x = ir.cast(ir.load(self.access(array, shape), array.dtype, other), self.dtype)
        return ir.clamp(x, -8, 8, propagate_nan=True)

    def tile(self, shape=None):
        found = [x for x in self.tiles if shape in (None, x.shape)]
        if found and self.chance(0.85):
            return self.random.choice(found[-4:])
        return self.load(shape or self.shape())

    def store(self, x=None):
        x, array = x or self.tile(), self.random.choice(self.arrays[2:])
        ir.store(self.access(array, x.shape), ir.cast(x, array.dtype))

    def update(self):
        array, shape = (
            self.random.choice(self.arrays[2:]),
            self.shape(self.random.choice([1, 1, 2])),
        )
        access = self.access(array, shape)
        x = self.small(ir.load(access, array.dtype))
        flipped = ir.take_along(x, 0, (shape[0] - 1) - ir.coordinates(shape, 0))
        y = self.random.choice([x + 1, x + self.tile(shape), flipped, x + flipped])
        ir.store(access, ir.cast(y, array.dtype))

    def elementwise(self):
        x = self.tile()
        y = self.tile(x.shape) if self.chance(0.8) else ir.cast(self.scalar(5), self.dtype)
        name = self.random.choice(["add", "sub", "mul", "min", "max", "where"])
        if name == "where":
            return ir.select(self.mask(x.shape) if self.chance(0.5) else x < y, x, y)
        return ir.clamp(ir.elementwise(name, x, y), -8, 8, propagate_nan=self.chance(0.7))

    def reduction(self):
        x = self.tile()
        axis = self.random.randrange(len(x.shape))
        name = self.random.choice(["add", "add", "min", "max", "argmax"])
        total = (
            ir.arg_extreme("max", x, axis)[1] if name == "argmax" else ir.reduce_with(name, x, axis)
        )
        total = self.small(total) if name in ("add", "argmax") else total
        if not total.shape:
            self.scalars.append(ir.cast(total, ir.I32))
        elif self.chance(0.4):
            return total
        spread = ir.broadcast_in_dim(total, x.shape, [k for k in range(len(x.shape)) if k != axis])
        return ir.clamp(x - spread, -8, 8, propagate_nan=True)

    def scan(self):
        x = self.tile()
        axis, reverse = self.random.randrange(len(x.shape)), self.chance(0.4)
        if self.chance(0.6):
            return self.small(ir.scan_with(self.random.choice(["add", "max"]), x, axis, reverse))
        pair = [ir.cast(self.tile(x.shape), ir.I32) | 1, ir.cast(x, ir.I32)]
        composed = ir.scan(pair, axis, lambda f, g: [f[0] * g[0], f[1] * g[0] + g[1]], reverse)
        return self.small(composed[1])

    def movement(self):
        x = self.tile()
        rank, form = len(x.shape), self.random.choice(["permute", "reshape", "take", "slice"])
        axis = self.random.randrange(rank)
        if form == "permute":
            return ir.permute(x, self.random.sample(range(rank), rank))
        if form == "reshape":
            return ir.reshape(x, self.random.choice([x.shape[::-1], (x.count,), (1, x.count)]))
        if form == "take":
            return ir.take_along(x, axis, ir.cast(self.tile(x.shape), ir.I32))
        start = self.random.choice([0, 1, x.shape[axis] // 2, self.scalar(3)])
        return ir.slice_along(x, axis, start, -(-x.shape[axis] // 2), self.random.choice([1, 1, 2]))

    def product(self):
        m, k, n = self.random.choices([2, 5, 8, 16, 16, 17, 32, 32], k=3)
        batch = (2,) * (max(m * k, k * n, m * n) <= 512 and self.chance(0.2))
        dtype = self.random.choice([ir.F32, ir.F16, ir.BF16, ir.I8])
        a, b = (ir.cast(self.tile((*batch, *shape)), dtype) for shape in ((m, k), (k, n)))
        total = ir.cast(self.tile((*batch, m, n)), ir.F32 if dtype.is_float else ir.I32)
        precision = self.random.choice(["ieee", "tf32"])
        if (m + k + n) % 3:
            return self.small(ir.dot(a, b, total, precision))
        return self.small(total + ir.dot(a, b, ir.constant(0, *total.type), precision))

    def count(self):
        x = ir.cast(self.tile(), ir.I32)
        offsets = ir.as_i64(ir.coordinates(x.shape, len(x.shape) - 1))
        if self.chance(0.5):
            offsets = ir.as_i64(x & 15)
        access = ir.Access.gather(self.counts.base, offsets * 4, self.mask(x.shape))
        ir.atomic("add", access, x, order=self.random.choice(["relaxed", "acq_rel"]))

    def through_scratch(self):
        x = self.tile()
        base = ir.emit("scratch", (), [(ir.MEMORY, ())], bytes=x.count * x.dtype.size).result
        offsets = ir.reshape(ir.iota(x.count, ir.I64), x.shape) * x.dtype.size
        ir.store(ir.Access.gather(base, offsets), x)
        return ir.load(ir.Access.gather(base, (x.count - 1) * x.dtype.size - offsets), x.dtype)

    def nested(self, carried, scalars=()):
        """Runs some steps in an inner scope, and gives tiles that can stand for `carried`."""
        outer = self.tiles, self.scalars
        self.tiles, self.scalars = [*self.tiles, *carried], [*self.scalars, *scalars]
        self.depth += 1
        self.steps(self.random.randint(1, 3))
        results = [self.tile(x.shape) for x in carried]
        self.depth -= 1
        self.tiles, self.scalars = outer
        return results

    def loop(self):
        first = self.tile()
        initial = [first, self.tile(self.random.choice([first.shape, first.shape[::-1]]))]
        array, (offsets, mask) = self.arrays[0], self.offsets(first.shape)
        step = self.random.choice([1, 16, ir.as_i64(self.two)])

        def body(i, carried):
            *tiles, at = carried
            x = ir.load(ir.Access.gather(array.base, at * array.dtype.size, mask), array.dtype)
            self.tiles.append(ir.clamp(tiles[0] + self.small(x), -8, 8))
            results = self.nested([tiles[1], self.tiles.pop()], [i])[::-1]
            if tiles[0].shape == tiles[1].shape[::-1] and self.chance(0.3):
                results = [ir.permute(x, range(len(x.shape))[::-1]) for x in tiles[::-1]]
            return [*results, at + step]

        trips = ir.remainder(self.tail, 3) + 1 if self.is_straight else self.scalar(4)
        if self.is_straight or self.chance(0.7):
            results = ir.for_(0, trips, 1, [*initial, offsets], body)
        else:
            results = ir.while_(
                [*initial, offsets, trips],
                lambda xs: xs[-1] > 0,
                lambda xs: [*body(xs[-1], xs[:-1]), xs[-1] - 1],
            )
        self.tiles.append(results[1])
        return results[0]

    def branch(self):
        x, chooser = self.tile(), self.tail if self.is_straight else self.scalar(2)
        return ir.if_(ir.equal(chooser & 1, 0), lambda: self.nested([x]), lambda: self.nested([x]))[
            0
        ]

    def steps(self, count):
        kinds = [self.elementwise] * 4 + [self.reduction, self.movement, self.store] * 2
        kinds += [self.scan, self.product, self.count, self.update] + [self.through_scratch] * (
            not self.is_straight
        )
        kinds += [self.loop, self.loop, self.branch] * (self.depth < 2)
        for _ in range(count):
            if x := self.random.choice(kinds)():
                self.tiles.append(x)

    def kernel(self):
        self.steps(self.random.randint(2, 7))
        for x in self.tiles[-2:] or [None]:
            self.store(x)


def _kernel(seed, straight=False):
    def trace(function, values, options):
        with ir.building(function):
            Generator(seed, values, straight).kernel()
        ir.verify(function)

    return runtime.Kernel(f"generated{seed}", [runtime.Slot(x) for x in ARRAYS + NUMBERS], trace)


def trace(seed):
    arrays = [
        np.zeros(1, dtype) for dtype in (np.float32, np.float16, np.int8, np.float64, np.int32)
    ]
    with runtime.interpreting():
        return _kernel(seed).launch((0,), [*arrays, 7, 1, 2, 3]).function


def _contents(generator, dtype, count):
    values = generator.integers(-8 * (dtype.is_signed or dtype.is_float), 9, count).astype(float)
    if dtype.is_float:
        values[generator.random(count) < generator.choice([0, 0, 0.002])] = np.nan
    return values.astype(dtype.numpy)


def launch(seed, straight=False, place=lambda memory: memory, fetch=lambda memory: memory):
    """Gives every array afterwards. `place` moves a NumPy array of bytes, and `fetch` back."""
    choices, generator = random.Random(-seed), np.random.default_rng(seed)
    grid = choices.choice([(1, 1), (3, 1), (2, 2), (5, 1), (19, 1)])
    dtypes = [choices.choice([*ir.DTYPES, ir.F32, ir.F32, ir.F16]) for _ in range(4)] + [ir.I32]
    count = math.prod(grid) * REGION + MARGIN
    stores = [place(_contents(generator, dtype, count).view(np.uint8)) for dtype in dtypes]
    arrays = [runtime.as_array(x)._replace(dtype=d) for x, d in zip(stores, dtypes, strict=True)]
    for written in (2, 3):
        if choices.random() < 0.4:
            twin = arrays[choices.randrange(written)]
            shift = choices.choice([0, 0, 1, 16]) * twin.dtype.size
            arrays[written] = twin._replace(address=twin.address + shift)
    numbers = [
        choices.choice([0, 7, 16, 100, 1001]),
        1,
        2,
        ir.I32.highest - choices.choice([2, 500]),
    ]
    _kernel(seed, straight).launch(grid, [*arrays, *numbers])
    return [fetch(x).view(d.numpy).astype(float) for x, d in zip(stores, dtypes, strict=True)]


def check(seed, simulator="", straight=False, **moves):
    """Compares a target with the interpreter. `simulator` is as for `runtime.interpreting`."""
    with runtime.interpreting():
        expected = launch(seed, straight)
    with runtime.interpreting(simulator):
        found = launch(seed, straight, **moves)
    for name, got, wanted in zip(ARRAYS, found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, f"`{name}` with seed {seed}")
