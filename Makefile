PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint format

# Extraction needs no torch, so the demo does without it.
demo: .venv/base-installed
	$(BIN)/polyspan extract --to text -i examples/sentences.jsonl

test: .venv/dev-installed
	$(BIN)/pytest -q -n 2 --dist loadfile $(PYTEST_OPTIONS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

format: .venv/dev-installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
