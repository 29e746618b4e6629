"""Every problem's folder: its text, and the verdicts on its solutions, starters and near misses."""

import ast
import shutil
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from anytile.judge import catalog, custom, judging, pages
from anytile.judge.messages import Reason
from anytile.judge.trials import Trial
from tests.judge.support import edited, reasons_of, sampled, text_of

PROBLEMS = {problem.name: problem for problem in catalog.problems()}
SOLUTIONS = {f"{name}-{x}": (p, x) for name, p in PROBLEMS.items() for x in p.languages}


def near_misses(problem):
    return tomllib.loads((problem.folder / "near_misses.toml").read_text())


MISSES = {
    f"{name}: {about}": (problem, miss)
    for name, problem in PROBLEMS.items()
    for about, miss in near_misses(problem).items()
}

ZEROS = """
import triton
import triton.language as tl

@triton.jit
def clear(out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, 0, mask=at < n)

def {signature}:
    for result in [{outputs}]:
        clear[(triton.cdiv(result.numel(), 32),)](result, result.numel(), 32)
"""

every_problem = pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)


@every_problem
def test_a_folder_is_complete(problem):
    assert problem.difficulty in ("easy", "medium", "hard")
    assert problem.hints and problem.examples and problem.languages
    assert problem.formulas and problem.statement.count("\n\n ") == 1
    assert set(problem.similar) <= PROBLEMS.keys() - {problem.name}
    assert len(near_misses(problem)) >= 5
    for miss in near_misses(problem).values():
        ast.parse(edited(problem.solution(miss["language"]).read_text(), miss["edits"]))


@every_problem
def test_the_examples_agree_with_the_reference(problem):
    for case, example in zip(custom.examples(problem), problem.examples, strict=True):
        for name, expected in Trial.of(problem, case, np.random.default_rng(0)).expected().items():
            stated = example[name]
            stated = np.full(stated["shape"], stated["fill"]) if type(stated) is dict else stated
            assert np.shape(stated) == expected.value.shape
            np.testing.assert_allclose(stated, expected.value, rtol=1e-6, atol=1e-9)


@every_problem
def test_the_cases_cover_the_constraints(problem):
    cases = judging.cases_of(problem)
    pairs = {(case.dtype, case.tile_size) for case in cases}
    assert pairs == {(x, size) for x in catalog.DTYPES for size in problem.tile_sizes or [None]}
    assert {case.layout for case in cases} >= {"contiguous", "sliced"}
    for axis in cases[0].sizes:
        assert any(case.sizes[axis] == 0 for case in cases)
        assert max(case.sizes[axis] for case in cases) <= problem.limits.get(axis, np.inf)
    for case in cases:
        for array in Trial.of(problem, case, np.random.default_rng(0)).inputs.values():
            assert problem.any_float or np.isfinite(array.view().astype("f4")).all()
            assert min(array.strides) > 0


@every_problem
def test_pytorch_is_timed_on_the_same_problem(problem):
    torch = pytest.importorskip("torch")
    trial = Trial.of(problem, custom.examples(problem)[0], np.random.default_rng(0))
    inputs = [torch.from_numpy(x.view().astype("f4")) for x in trial.inputs.values()]
    results = problem.code.in_pytorch(torch, *inputs)
    results = results if isinstance(results, tuple) else [results]
    for expected in trial.expected().values():
        assert any(
            np.allclose(x.numpy(), expected.value, atol=1e-5, equal_nan=True) for x in results
        )


@pytest.mark.parametrize(("problem", "language"), SOLUTIONS.values(), ids=SOLUTIONS)
def test_a_starter_lacks_only_the_body(problem, language):
    starter, solution = problem.starter(language), problem.solution(language).read_text()
    ast.parse(starter)
    before, after = starter.split("pass  # Your code goes here.\n")
    assert solution.startswith(before) and solution.endswith(after)
    assert after.startswith(f"\n\ndef {problem.signature}:")


def test_adding_a_problem_touches_only_its_folder(tmp_path, monkeypatch, judge):
    for old, new in ("", ""), ("row-sum", "novelty"):
        shutil.copytree(
            catalog.FOLDER / old, tmp_path / "problems" / new, copy_function=shutil.copy
        )
    monkeypatch.setattr(catalog, "FOLDER", tmp_path / "problems")
    assert "novelty" in "".join(pages.plan({}))
    problem = catalog.find("novelty")
    assert not judge.run(problem, problem.solution("triton"), custom.examples(problem)[0]).faults


@pytest.mark.parametrize(("problem", "language"), sampled(SOLUTIONS, 2))
def test_a_solution_is_accepted(judge, problem, language):
    verdict = judge.submit(problem, problem.solution(language))
    assert verdict.accepted, text_of(verdict)
    assert verdict.passed == verdict.total and min(filter(None, verdict.speed)) > 0
    assert not verdict.last.outcome.refusals, text_of(verdict)


@pytest.mark.gpu
@pytest.mark.parametrize(("problem", "language"), SOLUTIONS.values(), ids=SOLUTIONS)
def test_a_solution_is_accepted_on_a_card(judge, problem, language):
    verdict = judge.submit(problem, problem.solution(language))
    judge._child().close()  # A user's is fresh too, and this gives the card's memory back.
    print(text_of(verdict))
    assert verdict.accepted and verdict.last.gpu, text_of(verdict)


@pytest.mark.gpu
def test_a_finding_rejects_on_a_card(submit):
    source = PROBLEMS["row-sum"].solution("triton").read_text()
    assert Reason.FINDING in reasons_of(submit(edited(source, {", other=0.0": ""})))


@pytest.mark.parametrize(("problem", "language"), sampled(SOLUTIONS, 9))
def test_a_starter_is_rejected(submit, problem, language):
    verdict = submit(problem.starter(language), problem.name)
    reason = Reason.WRONG if problem.name == "histogram" else Reason.UNWRITTEN  # It starts at zero.
    assert set(reasons_of(verdict)) == {reason}, text_of(verdict)


@pytest.mark.parametrize("language", catalog.LANGUAGES)
def test_a_launcher_refuses_bad_tile_sizes(judge, tmp_path, language):
    (path := tmp_path / "starter.py").write_text((problem := PROBLEMS["row-sum"]).starter(language))
    for tile_size in (16, 48, 2048):
        case = replace(custom.examples(problem)[0], tile_size=tile_size)
        assert "ValueError: tile_size must be" in judge.run(problem, path, case).faults[0].text


@every_problem
def test_zeros_are_rejected(submit, problem):
    source = ZEROS.format(signature=problem.signature, outputs=", ".join(problem.outputs))
    assert {Reason.WRONG, Reason.NO_KERNEL} & set(reasons_of(submit(source, problem.name)))


@pytest.mark.parametrize(("problem", "miss"), sampled(MISSES, 8))
def test_a_near_miss_is_rejected(submit, problem, miss):
    source = edited(problem.solution(miss["language"]).read_text(), miss["edits"])
    verdict = submit(source, problem.name)
    assert miss["reason"] in reasons_of(verdict), text_of(verdict)
