PYTHON ?= python3
BIN := .venv/bin
# Passed through the environment, so that spaces and quotes in a path stay text.
export VIDEOS

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
ifdef VIDEOS
	$(BIN)/gil-extract --dataset "$$(basename "$$VIDEOS" .csv | tr -c '[:alnum:]\n' _)" --videos "$$VIDEOS"
	$(BIN)/gil-train --dataset "$$(basename "$$VIDEOS" .csv | tr -c '[:alnum:]\n' _)"
else
	$(BIN)/gil-train --sample
endif

# With GIL_TEST_DATA set, the tests on real clips and weights run too, and fail if those are missing.
test: install
	$(BIN)/pytest $(if $(GIL_TEST_DATA),-m '')

# mypy cannot follow an editable install's folder mapping, so it is shown the same mapping as links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typing && mkdir -p build/typing/gil
	for package in cache_format extract trainer predict bench api cli; do ln -s ../../../$$package build/typing/gil/; done
	cd build/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache --package gil
