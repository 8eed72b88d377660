PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without compiled files, every process that imports JAX takes many seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint demo bench soak clean
.PRECIOUS: $(VENV)/.has-%

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 -q -rs $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: $(VENV)/.has-examples
	$(BIN)/python examples/demo.py

# The peers pin versions of their own, so they get an environment of their own.
bench: .venv-bench/.has-peers
	.venv-bench/bin/python -m benchmarks $(ARGS)

soak: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

.venv-bench/.has-peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --editable ".[text,image,audio,remote]" -r benchmarks/requirements.txt
	.venv-bench/bin/python -m pip install --quiet --no-deps mosaicml-streaming litdata
	@touch $@

clean:
	rm -rf $(VENV) .venv-bench build dist .mypy_cache .pytest_cache .ruff_cache .hypothesis
