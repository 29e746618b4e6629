"""A combining function must be associative on the values that it gets."""


def test_both_groupings_are_shown(verify):
    (finding,) = verify("""
        @triton.jit
        def leaky(a, b):
            return a * 0.5 + b
        @triton.jit
        def k(x):
            i = tl.arange(0, 8)
            tl.store(x + i, tl.associative_scan(tl.load(x + i), 0, leaky, True))  # not-associative
        k[(1,)](np.zeros(8, f32))
        k[(1,)](np.arange(8, dtype=f32))
    """)
    assert finding.message.endswith(
        "for a = 2, b = 1 and c = 0, f(f(a, b), c) is 1 but f(a, f(b, c)) is 1.5"
    )


def test_rounding_padding_and_ties_are_no_difference(verify):
    verify("""
        @triton.jit
        def welford(mean, m2, weight, other_mean, other_m2, other_weight):
            delta, total = other_mean - mean, weight + other_weight
            share = other_weight / (total + 1e-6)
            return mean + delta * share, m2 + other_m2 + delta * delta * weight * share, total
        @triton.jit
        def log_add(a, b):
            peak = tl.maximum(a, b)
            return peak + tl.log(tl.exp(a - peak) + tl.exp(b - peak))
        @triton.jit
        def segmented(total, starts, x, restarts):
            return tl.where(restarts, x, total + x), starts | restarts
        @triton.jit
        def best(a, i, b, j):
            return tl.where(b > a, b, a), tl.where(b > a, j, i)
        @triton.jit
        def k(x, out, n):
            i = tl.arange(0, 256)
            v = tl.load(x + i, mask=i < n, other=0.0)
            _, m2, _ = tl.reduce((v, v * 0, (i < n).to(tl.float32)), 0, welford)
            sums, _ = tl.associative_scan((v.to(tl.bfloat16), i % 7 == 0), 0, segmented)
            logs = tl.associative_scan(tl.where(i < n, v, -float("inf")), 0, log_add)
            tl.store(out + i, m2 + sums + logs + tl.reduce((v, i * 2), 0, best)[1], mask=i < n)
        noise = np.random.default_rng(0).standard_normal(200, f32)
        noise[50] = np.nan
        for x in (noise, noise * 1e6, noise + 1e4, noise.round(), np.full(200, 0.1, f32)):
            k[(1,)](x, np.zeros(200, f32), 200)
    """)


def test_integers_are_compared_exactly_along_any_axis(verify):
    verify("""
        @ct.kernel
        def k(x, out):
            tile = ct.load(x, (0, 0), (4, 8))
            wrapping = ct.reduce(tile, 0, lambda a, b: a * b + a + b, 0)
            capped = ct.reduce(tile, 0, lambda a, b: ct.minimum(a + b, 5), 0)  # not-associative
            ct.store(out, 0, wrapping + capped)
        x = np.random.default_rng(0).integers(-1 << 20, 1 << 20, (4, 8), i32)
        ct.launch(None, (1,), k, (x, np.zeros(8, i32)))
    """)
