# LabelMe's onnxruntime has no build for a later Python than the one in .python-version.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo install test docs benchmark constraints

demo: .venv/base-installed
	$(BIN)/rcod demo

install: .venv/all-installed

# Each core has a pytest worker, so a thread pool in each would oversubscribe the cores.
test: .venv/all-installed
	.ci/system-packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m compileall -q rcod_data cli
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
		$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

docs: .venv/base-installed
	$(BIN)/python -m tools.generate_api_reference

# Requires RCOD_SHARED, the directory with the real data and the baseline scripts.
benchmark: .venv/all-installed
	$(BIN)/python benchmarks/all_commands.py

# Resolves the latest release of every dependency. Run `make test` before committing the result.
constraints: .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --upgrade uv
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --no-header --no-annotate \
		--python $(BIN)/python --output-file constraints.txt pyproject.toml

.venv/pyvenv.cfg: .python-version
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is not on PATH. Install it, or run: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/base-installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

.venv/all-installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --editable ".[benchmark,browser,dev,review,train]"
	touch $@
