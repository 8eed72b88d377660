PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MAXTEXT_PYTHON ?= python3.12

QUICK_TESTS := tests/order tests/support tests/project/test_layout.py tests/project/test_docstrings.py \
	tests/datasets/test_contract.py tests/feed/test_state.py tests/conversion/test_types.py \
	tests/conversion/test_split_names.py tests/conversion/test_layouts.py tests/cli/test_commands.py
# Short selections of what leans most on other libraries.
NEWEST_TESTS := tests/test_checkpoint.py tests/test_preemption.py tests/feed/test_devices.py \
	tests/feed/test_grain*.py tests/project/test_format_1.py tests/files/test_forks.py \
	tests/support/test_machine.py tests/conversion/test_tokenizing.py tests/conversion/test_chat.py \
	tests/project/test_private_names.py
OLDEST_TESTS := $(NEWEST_TESTS) tests/feed/sampling tests/project/test_released_results.py \
	tests/storage/test_records.py tests/files/test_credentials.py tests/files/test_retries.py \
	tests/media tests/previews

# Without compiled files, every process that imports JAX takes many seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quick test test-oldest test-newest lint accelerator demo maxtext bench soak clean
.PRECIOUS: $(VENV)/.has-%

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 -q -rs $(ARGS)

quick: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 -q $(QUICK_TESTS) $(ARGS)

# It installs nothing, so that it needs no network: $(PYTHON) must have JAX for your device.
accelerator:
	JAXFEED_TEST_PLATFORMS= $(PYTHON) -m pytest -q tests/test_accelerator.py -k "not benchmark"
	$(PYTHON) -m benchmarks.accelerator $(ARGS)

# The oldest Python, with every dependency at its floor in pyproject.toml.
test-oldest:
	.ci/test-on 3.11 floors text,image,audio,video,remote $(OLDEST_TESTS) \
		-k "not two_thousand_shards" $(ARGS)

# The newest Python, with the newest dependencies.
test-newest:
	.ci/test-on 3.13 latest text,image,audio,video,remote $(NEWEST_TESTS) $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: $(VENV)/.has-examples
	$(BIN)/python examples/demo.py

# MaxText needs Python 3.12 or later, and versions of its own.
maxtext: .venv-maxtext/.has-maxtext
	.venv-maxtext/bin/python examples/maxtext_demo.py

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
	.venv-bench/bin/python -m pip install --quiet --editable ".[text,image,audio,video,remote]" -r benchmarks/requirements.txt
	.venv-bench/bin/python -m pip install --quiet --no-deps mosaicml-streaming litdata
	@touch $@

.venv-maxtext/.has-maxtext: pyproject.toml examples/maxtext-requirements.txt
	$(MAXTEXT_PYTHON) -m venv .venv-maxtext
	.venv-maxtext/bin/python -m pip install --quiet --editable . -r examples/maxtext-requirements.txt
	@touch $@

clean:
	rm -rf $(VENV) .venv-bench .venv-maxtext .venv-3.* build dist .mypy_cache .pytest_cache .ruff_cache .hypothesis
