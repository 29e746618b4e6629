import numpy as np
import pytest

from anytile.judge import Misuse, catalog, custom
from anytile.judge.trials import Trial


def parse(*words, problem="row-sum"):
    return custom.parse(catalog.find(problem), words)


def x_of(case):
    trial = Trial.of(catalog.find("row-sum"), case, np.random.default_rng(0))
    return trial.inputs["x"].view().astype("f8")


@pytest.mark.parametrize(
    "words",
    [
        ["x=[[1,-2.5],[3e2,4]]", "dtype=float16", "tile_size=64"],
        ["x = [[1, -2.5], [300, 4]], dtype = float16, tile_size = 64"],
        ["--tile-size", "64", "--x", "[[1, -2.5],\r\n [300, 4]]", "--dtype=torch.float16"],
        ["x=[[1,", "-2.5],", "[300,", "4]]", 'dtype="float16"', "--tile_size=64"],
        ["Input: x = [[1, -2.5], [300, 4]], dtype = Float16, tile_size = 64"],
        ["x=[[+1., -2.5,], [.3e3, 4],]", "dtype=fp16", "tile_size='64'"],
        ["x='((1, -2.5), (300, 4))'", "dtype=tl.float16", "tile_size=64"],
    ],
)
def test_the_ways_to_write_an_input(words):
    case = parse(*words)
    assert (case.dtype, case.tile_size) == ("float16", 64)
    assert x_of(case).tolist() == [[1, -2.5], [300, 4]]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("[]", (0, 0)),
        ("[[], []]", (2, 0)),
        ('{"shape": [0, 7], "fill": 1}', (0, 7)),
        ("{'shape': (3, 0), 'fill': 1}", (3, 0)),
    ],
)
def test_empty_arrays(text, shape):
    assert x_of(parse(f"x={text}")).shape == shape


@pytest.mark.parametrize(
    "text", ["random(3, 40)", "Random((3,40))", '{"shape": [3, 40], "fill": "random"}']
)
def test_a_random_fill_is_the_same_each_time(text):
    x = x_of(parse(f"x={text}"))
    assert x.shape == (3, 40) and 0.8 < x.std() < 1.2
    assert np.array_equal(x, x_of(parse("x=random(3, 40)")))


def test_nan_and_infinity_beside_numbers_that_are_not_json():
    case = custom.parse(catalog.find("absmax"), ["x=[[.5, NaN, -nan, +inf, -Infinity, 1.]]"])
    np.testing.assert_equal(x_of(case), [[0.5, np.nan, np.nan, np.inf, -np.inf, 1]])


@pytest.mark.parametrize("dtype", ["f2", ">f8", "i8"])
def test_a_npy_file(tmp_path, dtype):
    np.save(path := tmp_path / "mes données.npy", np.arange(6).reshape(3, 2).T.astype(dtype))
    assert x_of(parse(f"x={path}")).tolist() == [[0, 2, 4], [1, 3, 5]]


def test_bad_npy_files(tmp_path):
    def refused(message):
        with pytest.raises(Misuse, match=message):
            parse(f"x={path}")

    path = tmp_path / "x.npy"
    refused("no file")
    for array, message in [
        (np.array([[None]]), "not an array"),
        (np.ones((2, 2), "c8"), "holds complex64"),
        (np.zeros((2049, 2048), "i1"), "at most"),
        (np.full((1, 1), np.inf), "finite"),
        (np.ones(50), "needs 2"),
    ]:
        np.save(path, array)
        refused(message)
    for content in path.read_bytes()[:-9], path.read_bytes()[:20], b"", b"1,2\n":
        path.write_bytes(content)
        refused("not an array")


def test_what_is_left_out_comes_from_the_first_example():
    case = parse("tile_size=128")
    assert case.dtype == "float32" and x_of(case).tolist() == [[1, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[1]]", "expected NAME=VALUE"),
        ("y=1", "no input `y`"),
        ("x=[[1]] x=[[2]]", "twice"),
        ("x=", "not an array"),
        ("x=[[1], [1, 2]]", "differ in length"),
        ("x=[1, 2]", "needs 2"),
        ('x=[["1"]]', "not an array"),
        ("x=[[true]]", "not an array"),
        ("x=[[2**3]]", "not an array"),
        ("x=[[1j, None, ...]]", "not an array"),
        ("x={[1]: 2}", "not an array"),
        ("x=" + "-" * 100_000 + "1", "not an array"),
        ("x=[[NaN]]", "finite"),
        ("x=[[70000]] dtype=float16", "finite in float16"),
        (f"x=[[{'9' * 400}]]", "finite"),
        ("x=" + "[" * 100_000, "not an array"),
        ("x=" + "[" * 100 + "]" * 100, "differ in length"),
        ('x={"shape": [99999, 99999], "fill": 1}', "at most"),
        ('x={"shape": [-1, 2], "fill": 1}', "list of sizes"),
        ('x={"shape": [2, 2], "fill": [1, 2, 3]}', "not an array"),
        ("x=random(2, a)", "list of sizes"),
        ("x=random(9999, 9999)", "at most"),
        ("x=" + "1" * 300_000, "longer than"),
        ("dtype=int8", "dtype must be"),
        ("tile_size=48", "tile_size must be"),
        ("tile_size=32.0", "tile_size must be"),
        ("tile_size=0x" + "f" * 9000, "tile_size must be"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_names_its_cause(text, message):
    with pytest.raises(Misuse, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("typed", "dtype"), [("FP32", "float32"), ("torch.half", "float16"), ("bf16", "bfloat16")]
)
def test_short_names_of_dtypes(typed, dtype):
    assert parse(f"dtype={typed}").dtype == dtype


@pytest.mark.parametrize("text", ["[[NaN, -Infinity, 1]]", "[[nan, -inf, 1]]"])
def test_nans_are_for_a_problem_that_asks_for_them(text):
    x = parse(f"x={text}", problem="absmax").values["x"](None, None)
    assert np.array_equal(x, [[np.nan, -np.inf, 1]], equal_nan=True)
    for problem, word in ("row-sum", f"x={text}"), ("absmax", "x=[[nan, 1e39]]"):
        with pytest.raises(Misuse, match="finite"):
            parse(word, problem=problem)


def test_sizes_must_agree():
    with pytest.raises(Misuse, match="`k` is 3 in a but 2 in b"):
        parse("a=[[1, 2, 3]]", problem="matmul-relu")


def test_input_is_never_evaluated(tmp_path):
    with pytest.raises(Misuse, match="not an array"):
        parse(f"x=[[open('{tmp_path}/made', 'w').write('1')]]")
    assert not (tmp_path / "made").exists()
