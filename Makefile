PYTHON ?= python3
BIN := .venv/bin
# Passed through the environment, so that spaces and quotes in a path stay text.
export VIDEOS
# With GIL_TEST_DATA set, the tests on real clips and weights run too, and fail if those are missing.
SELECTION := $(if $(GIL_TEST_DATA),-m 'not lists and not gpu and not chat')
# Most tests use one core, so several run at once. torch's idle threads must then sleep, and not spin.
test test-oldest test-newest gpu-check: export OMP_WAIT_POLICY := PASSIVE
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test gpu-check test-oldest test-newest lock lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
ifdef VIDEOS
	$(BIN)/gil-extract --dataset "$$(basename "$$VIDEOS" .csv | tr -c '[:alnum:]\n' _)" --videos "$$VIDEOS"
	$(BIN)/gil-train --dataset "$$(basename "$$VIDEOS" .csv | tr -c '[:alnum:]\n' _)"
else
	$(BIN)/gil-train --sample
endif

test: install
	$(BIN)/pytest $(PARALLEL) $(SELECTION)

gpu-check: install
	$(BIN)/pytest $(PARALLEL) -m gpu tests/gpu

# The same tests at either end of the ranges in pyproject.toml, each in a new environment under build/.
test-oldest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-oldest test-newest: install
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python build/$@
	$(BIN)/uv pip install --quiet --python build/$@ --resolution $(RESOLUTION) --editable '.[dev]'
	build/$@/bin/pytest $(PARALLEL) $(SELECTION)

# Brings constraints.txt in line with pyproject.toml. With UPGRADE=--upgrade, it moves to the newest versions.
lock:
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.14 --no-annotate \
		--custom-compile-command 'make lock' --output-file constraints.txt $(UPGRADE)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
