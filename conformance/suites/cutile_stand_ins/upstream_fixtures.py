"""The checkout's own conftest.py, without the hooks that need NVIDIA's compiler or a benchmark."""

import runpy

for _name, _value in runpy.run_path("test/conftest.py").items():
    if not _name.startswith(("pytest_", "__")):
        globals()[_name] = _value
