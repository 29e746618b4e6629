"""The tables' arithmetic, the page and the chart, from made-up runs."""

import pytest
import typer

from benchmarks import publish
from benchmarks.results import Result, Run

PAGE = "Before.\n<!-- results -->\nstale\n<!-- end of results -->\nAfter.\n"


def memory_bound(suite, name, **rivals):
    return Result(suite, name, 2 * 10**9, seconds={"anytile": 1, "copy": 0.5, **rivals})


def gpu_run():
    first = memory_bound("triton", "first", torch=2, triton=1)
    second = memory_bound("triton", "second", torch=8, triton=9)
    first.first_call, second.first_call = {"anytile": 0.01, "triton": 0.2}, {"anytile": 0.03}
    results = [
        first,
        second,
        memory_bound("cutile", "first", torch=3),
        Result("dots", "product", flops=6 * 10**12, seconds={"anytile": 2, "triton": 1}),
        Result("dots", "broken", errors={"anytile": "wrong result"}),
        Result("launch", "views", seconds={"anytile": 6e-6, "triton": 12e-6, "torch": 5e-6}),
        *(memory_bound("sweep", f"point {i}", triton=2**i, torch=2**-i) for i in range(5, -2, -1)),
    ]
    return Run("cuda", machine="A card, PyTorch 2", results=results)


def cpu_run(torch=3):
    result = memory_bound("triton", "third", torch=torch)
    result.one_thread, result.memory = {"anytile": 2, "torch": 4.5}, {"1": 3 * 10**6, "64": 10**6}
    return Run("cpu", machine="A processor, 2 threads", results=[result])


def published(folder, *runs):
    page = folder / "page.md"
    page.write_text(PAGE)
    paths = [folder / f"{i}.json" for i in range(len(runs))]
    for run, path in zip(runs, paths, strict=True):
        run.save(path)
    publish.main(paths, page)
    return page.read_text(), page.with_suffix(".svg").read_text()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return published(tmp_path_factory.mktemp("docs"), gpu_run(), cpu_run())


@pytest.mark.parametrize(
    "line",
    [
        "| first | 2.0 GB/s | 1.00 | 2.00 | 0.50 |",
        "| cuTile first | 2.0 GB/s |  | 3.00 | 0.50 |",
        "| geometric mean of 2 in Triton |  | 3.00 | 4.00 | 0.50 |",
        "| geometric mean of 7 points |  | 4.00 | 0.25 | 0.50 |",
        "| product | 3.0 TFLOP/s | 0.50 |",
        "| broken | FAILED |  |",
        "FAILED under anytile: dots broken: wrong result",
        "| views | 6.0 µs | 12.0 µs | 5.0 µs |",
        "| Triton, median of 2 | 20 ms | 200 ms |",
        "| third | 2.0 GB/s | 3.00 | 0.50 | 2.00 | 1.50 |",
        "| full | 3.0 MB | third |",
        "| 1/64 | 1.0 MB | third |",
    ],
)
def test_the_tables_arithmetic(both, line):
    assert line in both[0].splitlines()


def test_the_page_keeps_its_own_text_and_lists_the_five_worst_points(both):
    page, _ = both
    assert page.startswith("Before.\n<!-- results -->\n") and "stale" not in page
    assert page.endswith("\n<!-- end of results -->\nAfter.\n")
    points = [line.split()[2] for line in page.splitlines() if line.startswith("| point")]
    assert points == ["-1", "0", "1", "2", "3"]


@pytest.mark.parametrize("text", ["A card against Triton", "A processor against PyTorch", "0.50"])
def test_the_chart_has_both_machines_and_the_loss(both, text):
    assert f">{text}<" in both[1]


def test_a_later_run_replaces_the_cases_that_it_repeats(tmp_path):
    page, _ = published(tmp_path, cpu_run(), cpu_run(torch=9))
    assert [line.split(" | ")[2] for line in page.splitlines() if "GB/s" in line] == ["9.00"]


def test_a_page_without_markers_is_refused(tmp_path):
    (page := tmp_path / "page.md").write_text("Mine.")
    with pytest.raises(typer.BadParameter, match="lacks"):
        publish.main([], page)
