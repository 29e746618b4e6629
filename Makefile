# Each target makes the virtual environment that it needs. ARGS is passed on to the program.
PYTHON ?= python3
NEWEST_PYTHON ?= $(PYTHON)
LEAST_PYTHON ?= python$(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
BIN := .venv/bin
NEED_TORCH := acceptance benchmarks conformance judge
# The others test generated code, and are too slow for CI to run twice.
NOT_NEWEST := $(NEED_TORCH) cpu/test_generated.py cuda gpu fuzz llvm stress
WINDOWS_PIP := .venv-windows/tools/bin/uv pip install --quiet --python .venv-windows/tools
WINDOWS_PIP += --python-platform windows --python-version 3.12
SANITIZERS := memcheck racecheck synccheck
# Tests start many Pythons, and each would compile anytile's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-least test-long test-windows test-gpu sanitize $(SANITIZERS) lint bench conformance fuzz

demo: .venv-demo/installed
	.venv-demo/bin/anytile demo

test: lint
	$(BIN)/pytest -n 2 $(ARGS)

test-newest: .venv-newest/installed
	.venv-newest/bin/pytest -n 2 --without-torch $(addprefix --ignore=tests/,$(NOT_NEWEST)) $(ARGS)

test-least: .venv-least/installed
	.venv-least/bin/pytest -n auto $(ARGS)

test-long: .venv/installed test-least
	$(BIN)/pip install --quiet -e '.[examples]'
	$(BIN)/pytest -n auto -m 'long and not gpu' $(ARGS)

test-windows: .venv-windows/installed
	tests/wine.sh -m anytile demo
	tests/wine.sh -m pytest -n 2 --without-torch $(addprefix --ignore=tests/,$(NEED_TORCH)) $(ARGS)
	PYTHONPATH='Z:$(CURDIR)/.venv-windows/torch' tests/wine.sh -m pytest tests/judge
	tests/wine.sh -m fuzz --count 200

test-gpu: .venv/installed
	$(BIN)/pytest -m gpu $(ARGS)

sanitize: $(SANITIZERS)

# cuda-bindings asks for functions that the driver lacks, and each would count as an API error.
$(SANITIZERS): .venv/installed
	compute-sanitizer --tool $@ --target-processes all --report-api-errors no --error-exitcode 1 \
		$(BIN)/pytest tests/gpu tests/cuda tests/tilelang/test_roles.py -m 'gpu and not long' \
		-k 'pipelining or roles or plans or products or benchmark_dots or stores or multicast or operands' $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

conformance: .venv/installed
	$(BIN)/python -m conformance $(ARGS)

fuzz: .venv/installed
	$(BIN)/python -m fuzz $(ARGS)

%/bin/pip:
	$(PYTHON) -m venv $*

.venv-demo/installed: pyproject.toml | .venv-demo/bin/pip
	.venv-demo/bin/pip install --quiet -e .
	touch $@

.venv-newest/installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet --only-binary :all: -e '.[gpu,test]'
	touch $@

.venv-least/installed: pyproject.toml
	$(LEAST_PYTHON) -m venv --clear .venv-least
	.venv-least/bin/pip install --quiet uv
	.venv-least/bin/uv pip compile --quiet pyproject.toml --extra gpu --extra judge \
		--resolution lowest-direct --python .venv-least --output-file .venv-least/versions.txt
	.venv-least/bin/pip install --quiet -c .venv-least/versions.txt -e '.[gpu,judge,test]'
	touch $@

# Wine 8 cannot load pydantic, which later releases of typer need, or answer Python's queries of WMI.
.venv-windows/installed: pyproject.toml | .venv-windows/tools/bin/pip
	.venv-windows/tools/bin/pip install --quiet uv
	CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --prefix $(CURDIR)/.venv-windows/python \
		--platform win-64 -c conda-forge python=3.12
	rm .venv-windows/python/DLLs/_wmi.pyd
	$(WINDOWS_PIP) --target .venv-windows/python/Lib/site-packages -e '.[gpu,test]' typer==0.18.0
	$(WINDOWS_PIP) --target .venv-windows/torch torch==2.13.0
	WINEPREFIX=$(CURDIR)/.venv-windows/prefix WINEDEBUG=-all winecfg -v win10
	touch $@

.venv/installed: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet -e '.[gpu,dev]'
	touch $@
