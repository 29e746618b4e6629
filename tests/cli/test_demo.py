import dataclasses
import subprocess
import sys

from anytile.cli import demo


def test_the_demo_is_right_without_torch():
    program = "import sys; sys.modules['torch'] = None; from anytile.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "demo"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("right ") == len(demo.EXAMPLES)


def test_a_kernel_that_misses_one_element_fails_the_demo(capsys):
    example = demo.EXAMPLES[0]
    faulty = dataclasses.replace(example, kernel=lambda x, out: example.numpy(x[1:], out[1:]))
    assert not demo.run([faulty])
    assert "WRONG" in capsys.readouterr().out
