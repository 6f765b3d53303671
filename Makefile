BIN := .venv/bin
IMAGES ?= runs/samples
OUT ?= runs/predictions

# make would expand a $ in a path, and the shell its quotes. Through the environment both stay text.
run: export SALIENCY_IMAGES := $(value IMAGES)
run: export SALIENCY_OUT := $(value OUT)

.PHONY: run test lint test-cuda

run: .venv/installed | runs/samples
	$(BIN)/saliency predict "$$SALIENCY_IMAGES" --out "$$SALIENCY_OUT" --save map,cutout

test: .venv/tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-cuda: .venv/tools
	$(BIN)/pytest --noconftest tests/cuda

lint: .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

runs/samples: | .venv/installed
	$(BIN)/python examples/sample_photos.py $@

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || python3 -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/tools: .venv/installed
	$(BIN)/pip install --editable '.[dev]'
	touch $@
