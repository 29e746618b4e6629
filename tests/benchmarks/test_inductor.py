"""The order of the Inductor benchmark's stages, with its processes stood in for."""

from typer.testing import CliRunner

from benchmarks.inductor import __main__ as command
from benchmarks.inductor import steps
from benchmarks.libraries.case import Side
from benchmarks.libraries.workers import Failure, Worker


def test_steps_are_timed_once_every_process_has_compiled_or_failed(tmp_path, monkeypatch):
    calls = []

    def call(worker, function, *arguments):
        calls.append(function)
        if arguments[:2] == ("bert", Side.anytile):
            raise Failure("no such kernel")
        return steps.Measured(3.0, [], []) if function is steps.first_step else 7.0

    monkeypatch.setattr(Worker, "call", call)
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("compileall.compile_dir", lambda *args, **kwargs: True)
    arguments = ["compare", str(tmp_path), "-k", "llama", "-k", "bert", "--no-kernels"]
    result = CliRunner().invoke(command.app, arguments)
    assert calls == [steps.prepare] * 4 + [steps.first_step] * 3 + [steps.milliseconds] * 18
    assert "llama 7.00 7.00 3.0 3.0" in " ".join(result.output.split())
    assert "bert FAILED under anytile:\nno such kernel" in result.output
    assert result.exit_code == 1
