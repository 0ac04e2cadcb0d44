PYTHON ?= python3
EXTRAS ?= dev,jax
BIN := $(CURDIR)/.venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# DVC's stages call `python`, so the environment has to come first.
export PATH := $(BIN)$(if $(filter Windows_NT,$(OS)),;,:)$(PATH)

.PHONY: book test lint lab install pins resolve lowest

book: install .git
	"$(BIN)/dvc" repro

test: install
	"$(BIN)/python" -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

lab: install
	"$(BIN)/uv" pip install --python "$(BIN)/python" -c constraints.txt -e ".[lab]"
	"$(BIN)/fabnb" lab

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet uv
	"$(BIN)/uv" pip install --python "$(BIN)/python" --compile-bytecode -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@

# DVC needs a repository, which a source archive lacks.
.git:
	git init --quiet

# TensorFlow wants another h5py on Python 3.14, which a universal resolution cannot see.
pins: install
	"$(BIN)/uv" pip compile --quiet pyproject.toml --universal --python-version 3.11 --no-header \
		--no-annotate --extra dev --extra jax --extra lab --extra spark --no-emit-package h5py \
		-o constraints.txt

resolve: install
	"$(BIN)/python" .ci/versions.py resolve

lowest: install
	"$(BIN)/python" .ci/versions.py lowest
