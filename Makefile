PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo pipeline test installs proof benchmark

demo: .venv/has-core
	rm -rf build/demo
	$(BIN)/python benchmark/make_corpus.py build/demo/crawl --shape products --records 50000
	cd build/demo && ../../$(BIN)/issuary dedupe crawl --to unique --id url --slots 2
	ls build/demo/unique

pipeline: .venv/has-local
	cd example && ../$(BIN)/issuary up --until-idle && ../$(BIN)/issuary status && ../$(BIN)/issuary verify delivery
	ls example/delivery

test: .venv/has-dev .venv/minio
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	PATH="$(CURDIR)/.venv/minio/bin:$$PATH" $(BIN)/pytest --numprocesses 2 --dist worksteal

installs: .venv/has-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -rs tests/installs.py

proof: .venv/has-dev
	$(BIN)/python tests/chaos.py --crashes 10000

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

# A second S3 server for the tests, where micromamba is installed and conda-forge has a build.
.venv/minio: | $(BIN)/pip
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" -c conda-forge minio-server >/dev/null 2>&1 || mkdir -p $@
