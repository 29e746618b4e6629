"""Holds the device mapping to its rule, over PyTorch's own samples of operators and modules.

    python samples.py CASES SAMPLES COMPILED

This takes that many operators and modules, that many samples of each, and compiles the first
sample of that many cases. Each runs in plain PyTorch first, and then under the mapping.
"""

# ruff: noqa: E402
import itertools
import logging
import random
import sys
import warnings
from collections import Counter
from functools import partial
from unittest import mock

sys.modules["triton"] = None  # PyTorch would import the original, which comes with its CUDA builds.

import torch
from torch._subclasses import FakeTensorMode
from torch.testing._internal import common_methods_invocations as operators
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import anytile

# These leave results unset, compile CUDA, or read past a view and so past its copy on a GPU.
UNDEFINED = ("empty", "new_empty", "resize_", "jiterator", "as_strided.partial_views")
UNDRAWN = torch.rand(4, generator=torch.Generator().manual_seed(1)).tolist()
# A fake tensor skips the products and checks inside these, so it says nothing of their types.
OPAQUE_WHEN_FAKE = ("linalg.pinv", "pinverse", "pca_lowrank", "svd_lowrank", "nn.FractionalMax")


def operator_samples(op):
    for sample in op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd):
        yield op.op, (sample.input, *sample.args), sample.kwargs


def module_samples(info, training):
    for sample in info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=training, training=training
    ):
        if sample.forward_input is not None:
            built = info.module_cls(
                *sample.constructor_input.args, **sample.constructor_input.kwargs
            )
            yield built.train(training), sample.forward_input.args, sample.forward_input.kwargs


def all_cases():
    cases = {
        op.full_name: partial(operator_samples, op)
        for op in operators.op_db
        if torch.float32 in op.supported_dtypes("cpu") and not op.full_name.startswith(UNDEFINED)
    }
    for info, training in itertools.product(module_db, (True, False)):
        cases[f"{info.name}, {training=}"] = partial(module_samples, info, training)
    return cases


def tensors(value):
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def as_leaf(x):
    """Some samples compute one argument from another."""
    return x.detach().requires_grad_(x.requires_grad)


def moved(sample, move):
    def leaf(x):
        if isinstance(x, torch.Tensor):
            return move(x.detach()).requires_grad_(x.requires_grad)
        return "cuda" if isinstance(x, str | torch.device) and str(x) == "cpu" else x

    function, *arguments = sample
    if isinstance(function, torch.nn.Module):
        function._apply(move)
    return function, *tree_map(leaf, arguments)


def run(function, args, kwargs):
    """The results, and then the gradients of the inputs."""
    with torch.set_grad_enabled(getattr(function, "training", True)):  # Fast paths want none.
        results = tensors(function(*args, **kwargs))
    inputs = [x for x in tensors((args, kwargs)) if x.requires_grad]
    outputs = [y for y in results if y.requires_grad and y.layout is torch.strided]
    if inputs and outputs:
        ones = [torch.ones_like(y) for y in outputs]
        results += tensors(torch.autograd.grad(outputs, inputs, ones, allow_unused=True))
    return results


def compiled(function, args, kwargs):
    torch.compiler.reset()
    wrapped = torch.compile(lambda *a, **k: function(*a, **k), backend="aot_eager")
    wrapped.training = getattr(function, "training", True)
    return run(wrapped, args, kwargs)


def autocast_types(function, args, kwargs):
    torch.set_autocast_enabled("cuda", True)  # Plain PyTorch's `autocast` wants a real GPU.
    try:
        with torch.no_grad():
            return [y.dtype for y in tensors(function(*args, **kwargs))]
    finally:
        torch.set_autocast_enabled("cuda", False)


def types_on_a_fake_gpu(*sample):
    """A fake CUDA tensor goes through PyTorch's own CUDA autocast."""
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        fake = lambda x: torch.empty(x.shape, dtype=x.dtype, device="cuda")  # noqa: E731
        return autocast_types(*moved(sample, fake))


def on_the_gpu(way, *sample):
    """To draw what the host would, the GPU's generator takes its stream and stays on it."""
    generator, plain = torch.cuda.default_generators[0], torch._C.Generator
    plain.set_state(generator, torch.get_rng_state())

    def go_on():
        plain.set_state(generator, torch.default_generator.get_state())

    # Dynamo saves and restores the state, which must then be that stream too.
    states = {x: partial(getattr(plain, x), generator) for x in ("get_state", "set_state")}
    with mock.patch.multiple(generator, advance=go_on, **states):
        return way(*moved(sample, torch.Tensor.cuda))


def outcomes(samples, count, way):
    """For each sample, its result or its error, and whether and what it drew on the host."""
    torch.manual_seed(0)
    for function, *arguments in [*itertools.islice(samples(), count)]:
        torch.manual_seed(1)
        try:
            result = way(function, *tree_map_only(torch.Tensor, as_leaf, arguments))
        except Exception as error:
            result = error
        yield result, torch.rand(4).tolist()


def check_host(expected, found):
    assert found[1] == expected[1], "the host's generator differs"
    if isinstance(expected[0], Exception):
        assert type(found[0]) is type(expected[0]), found[0]
        return
    assert not isinstance(found[0], Exception), repr(found[0])
    assert not any(y.is_cuda for y in found[0]), "a result is on the GPU"
    torch.testing.assert_close(found[0], expected[0], rtol=0, atol=0, equal_nan=True)


def check_gpu(expected, found):
    if isinstance(expected[0], Exception):
        return
    assert not isinstance(found[0], Exception), repr(found[0])
    assert all(y.is_cuda for y in found[0]), "a result is on the host"
    assert found[1] == UNDRAWN, "the host's generator has moved"
    torch.testing.assert_close(found[0], expected[0], equal_nan=True, check_device=False)


def check_types(expected, found):
    if not isinstance(expected[0], Exception):
        assert found[0] == expected[0], (found[0], expected[0])


def main(case_count, sample_count, compiled_count):
    warnings.simplefilter("ignore")
    logging.disable()
    # It would hide which generator an operator draws from.
    operators.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    torch.set_num_threads(1)
    torch.set_autocast_cache_enabled(False)  # It records gradients, which a fake GPU cannot.
    cases = [*all_cases().items()]
    random.Random(0).shuffle(cases)
    cases = dict(cases[:case_count])
    ways = [(name, run, sample_count) for name in cases]
    ways += [(name, compiled, 1) for name in [*cases][:compiled_count]]
    plain = [[*outcomes(cases[name], count, way)] for name, way, count in ways]
    typed = [name for name in cases if not name.startswith(OPAQUE_WHEN_FAKE)]
    types = {name: [*outcomes(cases[name], sample_count, types_on_a_fake_gpu)] for name in typed}
    checked, faults = Counter(), []

    def compare(stage, name, expected, found, check):
        for i, pair in enumerate(zip(expected, found, strict=True)):
            checked[stage] += not isinstance(pair[0][0], Exception)
            try:
                check(*pair)
            except AssertionError as error:
                faults.append(f"{stage}: {name}, sample {i}: {error}"[:300])

    del sys.modules["triton"]
    anytile.install()
    for stage in ("with no GPU named", "on the host beside a GPU"):
        for (name, way, count), expected in zip(ways, plain, strict=True):
            found = outcomes(cases[name], count, way)
            compare(f"{way.__name__} {stage}", name, expected, found, check_host)
        torch.cuda.init()
    for (name, way, count), expected in zip(ways, plain, strict=True):
        found = outcomes(cases[name], count, partial(on_the_gpu, way))
        compare(f"{way.__name__} on the GPU", name, expected, found, check_gpu)
    for name, expected in types.items():
        found = outcomes(cases[name], sample_count, partial(on_the_gpu, autocast_types))
        compare("types under autocast", name, expected, found, check_types)
    print(*(f"{stage}: {count} samples" for stage, count in checked.items()), *faults, sep="\n")
    sys.exit(bool(faults) or len(+checked) < 7)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
