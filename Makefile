PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench levels docs

demo: .venv/installed
	$(BIN)/betahat fit src/betahat/datasets/titanic.csv "survived ~ sex * passengerClass + ns(age, 3)" \
		--family binomial --report titanic.html
	@echo "The report is in titanic.html."

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check src tests benchmarks examples
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/run.py

levels: .venv/installed
	$(BIN)/python benchmarks/levels.py

docs: .venv/docs-installed
	$(BIN)/python docs/theme/reference.py
	$(BIN)/python -m zensical build --clean
	@echo "The manual is in site/index.html. To search it, run $(BIN)/python -m zensical serve"

.venv/docs-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
