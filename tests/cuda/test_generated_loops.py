"""Seeded loops of dots under seeded plans: every way of loading ahead, and of sharing out tiles."""

import random
from dataclasses import replace

import numpy as np
import pytest

from anytile import ir
from anytile.cuda import Loader, ThreadMapping
from anytile.cuda.pipelines import schedule
from anytile.gpu.launches import LaunchKind
from tests.cuda.harness import random_array, whole

ROWS, K, COLUMNS, STEP = 128, 32, 64, 16


def _kernel(rng):
    """Attention or a scaled product, over pages or views, for some tiles of output in turn."""
    paged = [rng.random() < 0.4 for _ in range(2)]
    is_attention, is_scaled, adds_one = (rng.random() < 0.5 for _ in range(3))
    skips, runs_twice, steps_its_state, is_short = (rng.random() < 0.3 for _ in range(4))
    is_causal, adds_atomically = (rng.random() < 0.25 for _ in range(2))

    def body(q, k, v, pages, scales, out, length, tiles):
        query = ir.load(whole(q, (ROWS, K), ir.F16), ir.F16)

        def vector(base, dtype, at, left):
            return ir.load(ir.Access.view(base, (STEP,), at * 4, [4], [0], [left]), dtype)

        def rows(base, width, is_paged, at, left):
            shape, pitch = (STEP, width), 2 * ROWS
            view = ir.Access.view(base, shape, at * pitch, (pitch, 2), (0, 0), (left, width))
            if is_paged:
                starts = ir.as_i64(vector(pages, ir.I32, at, left)) * pitch
                strides, offsets = (
                    (ir.as_i64(0), ir.as_i64(2)),
                    ir.broadcast_in_dim(starts, shape, [0]),
                )
                view = replace(view, start=ir.as_i64(0), strides=strides, offsets=offsets)
            return ir.load(view, ir.F16)

        def add(index, carried):
            total, state = carried
            at, left = state if steps_its_state else index, length - index
            key = rows(k, K if is_attention else ROWS, paged[0], at, left)
            zero = ir.constant(0, ir.F32, (ROWS, STEP if is_attention else COLUMNS))
            a = ir.permute(key + 1 if adds_one else key, (1, 0))
            if is_attention:
                scores = ir.dot(query, a, zero)
                a = ir.cast(
                    scores * vector(scales, ir.F32, at, left) if is_scaled else scores, ir.F16
                )
            value = rows(v, COLUMNS, paged[1], at, left)
            if is_scaled and not is_attention:
                scale = ir.load(ir.Access.view(scales, (), at * 4, [], [], []), ir.F32)
                return total + ir.dot(a, value, zero) * scale, state + STEP
            return ir.dot(a, value, total), state + STEP

        def one_tile(tile, _):
            def run(total):
                stop = ir.minimum(length - tile * STEP, 2 * STEP if is_short else 1 << 20)
                stop = ir.minimum(stop, (ir.program_id(0) + 1) * 2 * STEP) if is_causal else stop
                return ir.for_(0, stop, STEP, [*total, tile * STEP], add)[:1]

            total = [ir.constant(1, ir.F32, (ROWS, COLUMNS))]
            total = ir.if_(ir.not_equal(tile, 1) | (not skips), lambda: run(total), lambda: total)
            (total,) = run(total) if runs_twice else total
            place = whole(out, (ROWS, COLUMNS), ir.F32)
            place = replace(place, start=place.start + ir.as_i64(tile) * (12 * total.count))
            if adds_atomically:
                ir.atomic("add", place, total, order="relaxed")
            else:
                ir.store(place, total)

        ir.for_(0, tiles, 1, [], one_tile)

    matrices = [random_array((3 * ROWS, n), ir.F16, i) for i, n in enumerate((K, ROWS, ROWS))]
    pages = np.random.default_rng(0).permutation(2 * ROWS).astype(np.int32)
    out, tiles = np.zeros((3, 3, ROWS, COLUMNS), np.float32), rng.choice([1, 3, 3])
    length = rng.choice([0, 11, 16, 48, 75, 96])
    return body, *matrices, pages, random_array(2 * ROWS, ir.F32), out, length, tiles


@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(16, 300))]
)
def test_generated_loops(check, seed, monkeypatch):
    monkeypatch.setattr(schedule, "_LEAST_TMA_SHARE", 0)
    monkeypatch.setattr(schedule, "_SMALL_BYTES", 512)
    rng = random.Random(seed)
    threads = rng.choice([32, 128, 256, 256])
    plan = {name: rng.random() < 0.5 for name in ("spare_stage", "overlap", "persistent")}
    plan |= {
        "register_operands": rng.random() < 0.7,
        "stagger": rng.random() < 0.3,
        "producer": rng.random() < 0.6,
        "min_blocks_per_sm": rng.choice([1, 1, 2]),
        "stages": rng.choice([1, 2, 3, 4]),
        "prefetch": rng.choice([0, 8, 64]),
        "parts": rng.choice([1, 1, 2]),
        "loader": rng.choice([None, None, None, Loader.CP_ASYNC]),
    }
    options = {"thread_mapping": ThreadMapping(threads), "launch_kind": LaunchKind.ALIGNED_STORES}
    kernel = _kernel(rng)
    plan |= {
        "persistent_blocks": rng.choice([0, 1, 2, 2]),
        "store_bytes": rng.choice([0, 8192, 32768]),
    }
    plan |= {name: rng.random() < 0.6 for name in ("ping_pong", "multicast")}
    plan |= {"operand_stages": rng.randrange(3), "stage_memory": rng.choice([None, None, 6144])}
    check(*kernel, programs=3, plan=plan, **options)
