PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test benchmark

demo: .venv/has-core
	rm -rf build/demo
	$(BIN)/python benchmark/make_corpus.py build/demo/crawl --shape products --records 50000
	cd build/demo && ../../$(BIN)/issuary dedupe crawl --to unique --id url --slots 2
	ls build/demo/unique

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest

benchmark: .venv/has-benchmark
	$(BIN)/python benchmark/run.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
