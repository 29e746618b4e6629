"""Undefined values and wrapped integers are followed lane by lane."""


def test_an_undefined_value_is_reported_where_it_does_harm(verify):
    value, *_ = verify("""
        @triton.jit
        def k(x, out, n):
            i = tl.arange(0, 8)
            v = tl.load(x + i, mask=i < n)  # undefined-value
            tl.store(out + i, v + 1)  # undefined-value
            tl.store(out + i, tl.load(x + v))  # undefined-value
            tl.store(out + i, 1, mask=v > 0)  # undefined-value
            if tl.max(v) > 0:  # undefined-value
                tl.store(out, 1)
            for _ in range(tl.sum(v)):  # undefined-value
                tl.atomic_add(out, 1)
        k[(1,)](np.ones(6, i32), np.ones(8, i32), 6)
    """)
    assert (value.lane, value.argument, value.index, value.count) == ((6,), "out", (6,), 2)


def test_lanes_that_are_discarded_are_not(verify):
    verify("""
        @triton.jit
        def k(x, out, n):
            i = tl.arange(0, 8)
            live = i < n
            v = tl.load(x + i, mask=live)
            tl.store(out + i, tl.cumsum(v) * 2, mask=live)
            tl.store(out, tl.argmax(tl.where(live, v, -1), 0) + tl.sum(v * live.to(tl.int32)))
            tl.store(out + i, tl.load(x + v, mask=live & (v > 0), other=0))
            tl.store(out + i, tl.flip(v), mask=i >= 2)
            carried = tl.zeros((8,), tl.int32)
            for _ in range(n):
                carried += v
            tl.store(out + i, carried, mask=live)
            tl.store(out + i, tl.load(x + i, mask=i < 8 + n, other=v) if n < 0 else i)
        k[(1,)](np.ones(6, i32), np.ones(8, i32), 6)
    """)


def test_they_pass_through_loops_scans_and_choices(verify):
    verify("""
        @triton.jit
        def k(x, out, n):
            i = tl.arange(0, 8)
            v = tl.load(x + i, mask=i < n)  # undefined-value
            tl.store(out + i, tl.cumsum(v, reverse=True), mask=i < n)  # undefined-value
            tl.store(out, tl.argmax(v, 0))  # undefined-value
            tl.store(out + i, v * 0.0)  # undefined-value
            a, b = tl.zeros((8,), tl.float32), tl.zeros((8,), tl.float32)
            while n > 4:
                a, b, n = v, a, n - 1
                tl.store(out + i, tl.where(n == 5, b, 0.0))
            tl.store(out + i, b)  # undefined-value
        k[(1,)](np.ones(6, f32), np.ones(8, f32), 6)
    """)


def test_a_product_is_spoilt_only_in_the_rows_and_columns_that_it_should_be(verify):
    verify("""
        @ct.kernel
        def k(rows, columns, depth, out):
            a, b = ct.load(rows, (0, 0), (8, 8)), ct.load(columns, (0, 0), (8, 8))
            ct.store(out, (0, 0), a @ b)
            c = ct.load(depth, (0, 0), (8, 8))  # undefined-value
            ct.store(out, (0, 0), c @ b)  # undefined-value
            d = ct.load(depth, (0, 0), (8, 8), padding_mode=ct.PaddingMode.ZERO)
            ct.store(out, (0, 0), d @ b)
        ct.launch(None, (1,), k, tuple(np.ones(x, f32) for x in [(5, 8), (8, 6), (8, 7), (5, 6)]))
    """)


def test_a_gather_that_checks_its_bounds_may_have_undefined_indices(verify):
    verify("""
        @ct.kernel
        def k(indices, table, out):
            ct.store(out, 0, ct.gather(table, ct.load(indices, 0, 8)))
        ct.launch(None, (1,), k, (np.ones(5, i32), np.ones(3, f32), np.ones(5, f32)))
    """)


def test_a_block_pointer_needs_a_padding_option(verify):
    verify("""
        @triton.jit
        def k(x, out):
            p = tl.make_block_ptr(x, (6,), (1,), (0,), (8,), (0,))
            tl.store(out, tl.sum(tl.load(p, boundary_check=(0,), padding_option="zero")))
            tl.store(out, tl.sum(tl.load(p, boundary_check=(0,))))  # undefined-value
        k[(1,)](np.ones(6, f32), np.ones(1, f32))
    """)


def test_a_buffer_is_undefined_until_it_is_written_in_registers_and_in_scratch(verify):
    findings = verify("""
        @T.prim_func
        def k(x: T.Tensor((8,), "float16"), out: T.Tensor((8,), "float16")):
            with T.Kernel(2):
                half = T.alloc_shared((8,), "float16")  # undefined-value
                count = T.alloc_var("float16")
                T.copy(x[:4], half[:4])
                for i in T.Parallel(4):
                    out[i] = half[3 - i] + count
                T.copy(half, out)  # undefined-value
        for forced in (False, True):
            kernel = tilelang.compile(k, pass_configs={"anytile.force_scratch": forced})
            kernel(np.ones(8, np.float16), np.ones(8, np.float16))
    """)
    assert [(x.index, x.count) for x in findings] == [((4,), 16)]


def test_an_offset_that_wraps_is_found_though_it_lands_in_bounds(verify):
    (finding,) = verify("""
        @triton.jit
        def k(x, stride):
            p = tl.program_id(0)
            row = p * stride  # overflow
            tl.store(x + row + p, 1.0, mask=p % 4 == 0)  # overflow
        k[(3,)](np.ones(8, f32), 1 << 30)
        k[(5,)](np.ones(8, f32), 1 << 30)
    """)
    assert (finding.program, finding.index, finding.count) == ((4,), (4,), 1)


def test_constants_that_wrap_are_not_folded_away(verify):
    verify("""
        @triton.jit
        def k(x, N: tl.constexpr):
            tl.load(x + tl.program_id(0) * N * N)  # overflow
            tl.load(x + tl.full((4,), N, tl.int32) * N)  # overflow
            tl.load(x + tl.program_id(0).to(tl.int64) * N * N * N * N)  # overflow
        k[(2,)](np.ones(4, f32), 1 << 16)
    """)


def test_wrapping_in_a_loop_and_in_a_gather_that_then_misses(verify):
    verify("""
        @triton.jit
        def k(x, step):
            at = tl.arange(0, 4)
            for _ in range(4):
                at += step  # overflow
            tl.store(x + at, 1.0)  # overflow
        k[(1,)](np.ones(4, f32), 1 << 30)

        @ct.kernel
        def k(x, out, step):
            at = ct.bid(0) * step + ct.arange(4, dtype=ct.int32)  # overflow
            ct.store(out, ct.bid(0), ct.gather(x, at))  # overflow
        ct.launch(None, (3,), k, (np.ones(4, f32), np.ones(12, f32), 1 << 30))
    """)


def test_a_hash_may_wrap_if_it_is_cut_down(verify):
    verify("""
        @triton.jit
        def k(keys, table, out):
            i = tl.arange(0, 8)
            h = tl.load(keys + i) * 1103515245 + 12345
            total = tl.load(table + (h & 15)) + tl.load(table + tl.abs(h % 16))
            total += tl.load(table + (h.to(tl.uint32) >> 28)) + tl.load(table + (h > 0))
            tl.store(out + i, total + h)
        k[(1,)](np.arange(8, dtype=i32) * 999, np.ones(16, i32), np.ones(8, i32))
    """)


def test_a_tilelang_index_wraps_as_it_is_written(verify):
    verify("""
        @T.prim_func
        def k(x: T.Tensor((8,), "float32"), out: T.Tensor((2, 8), "float32"), step: T.int32):
            with T.Kernel(2) as b:
                row = b * (1 << 30)
                for i in T.Parallel(8):
                    out[b, i] = x[row * 4 + i]  # overflow
                    out[b, i] += x[(b + 1) * step + i]  # overflow
                    out[b, i] += x[T.int64(row) * 4 + i] + x[(row * 4 + i) % 8]
                    if b == 0:
                        out[b, i] += x[row * 8 + i]
        tilelang.compile(k)(np.ones(8, f32), np.ones((2, 8), f32), 1 << 30)
    """)


def test_a_running_total_and_a_cast_to_32_bits_may_wrap_too(verify):
    verify("""
        @triton.jit
        def k(x, lengths, step):
            i = tl.arange(0, 4)
            n = tl.load(lengths + i)
            tl.load(x + tl.sum(n))  # overflow
            tl.load(x + tl.cumsum(n, 0), mask=i == 3)  # overflow
            tl.load(x + tl.cumsum(n, 0) // n, mask=i == 0) + tl.load(x + tl.sum(n) % 4)
            wide = i.to(tl.int64) * step * 4
            tl.load(x + wide.to(tl.int32))  # overflow
            tl.load(x + (wide.to(tl.int32) & 3)) + tl.load(x + (wide >> 32).to(tl.int32))
        k[(1,)](np.ones(4, f32), np.full(4, 1 << 30, i32), 1 << 30)
    """)


def test_an_undefined_condition_is_found_though_it_is_false(verify):
    verify("""
        @T.prim_func
        def k(out: T.Tensor((64,), "int32")):
            with T.Kernel(1, threads=64):
                t, s = T.get_thread_binding(), T.alloc_shared((64,), "int32")  # undefined-value
                if t < 50:
                    s[t] = t
                if t < 50 and s[t] > 3:
                    out[t] = 1
                if s[t] > 3:
                    out[t] = 2  # undefined-value
        tilelang.compile(k)(np.zeros(64, i32))
    """)


def test_a_wrap_that_decides_a_mask(verify):
    (finding,) = verify("""
        @triton.jit
        def k(out, n):
            i = tl.arange(0, 8)
            tl.store(out + i, 1, mask=i * n < 5)  # overflow
            tl.store(out + i, 1, mask=(i < 2) & (i * n < 5) | (i * n == 7))
            tl.store(out + i, 1, mask=(i >= 2) | (i * n < 5))
        k[(1,)](np.zeros(8, i32), 1 << 30)
    """)
    assert (finding.rule, finding.lane, finding.count) == ("mask", (2,), 6)


def test_the_top_bits_of_a_hash_are_no_overflow_but_a_fixed_point_product_is(verify):
    verify("""
        @triton.jit
        def k(table, seed, shift):
            i = tl.arange(0, 8)
            tl.load(table + 8 + (i * seed >> 28)) + tl.load(table + 8 + (i * 1640531527 >> shift))
            tl.load(table + i, mask=i * 1640531527 > 99)
            tl.load(table + tl.abs((i + 1) * seed >> 16))  # overflow
        k[(1,)](np.zeros(1 << 16, i32), 1234567891, 28)
    """)


def test_an_undefined_index_that_is_kept_in_bounds_only_gives_an_undefined_value(verify):
    verify("""
        @triton.jit
        def k(ids, table, out):
            i = tl.arange(0, 8)
            t = tl.load(ids + i, mask=i < 5)  # undefined-value
            v = tl.load(table + tl.minimum(tl.maximum(t, 0), 3)) + tl.load(table + (t & 3))
            v += tl.load(table + tl.where((t >= 0) & (t < 4), t, 0))
            tl.store(out + i, v, mask=i < 5)
            tl.store(out + i, v)  # undefined-value
            tl.load(table + tl.minimum(t, 3))  # undefined-value
            tl.store(table + (t & 3), 0)  # undefined-value
        k[(1,)](np.zeros(8, i32), np.zeros(4, i32), np.zeros(8, i32))
    """)
