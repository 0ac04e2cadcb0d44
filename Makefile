PYTHON ?= python3
EXTRAS ?= dev,jax
BIN := $(CURDIR)/.venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# Each of the two workers has a core, so threads inside one would only wait for each other.
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: book test test-all lint lab install pins

# DVC's stages call `python`, so the environment has to come first.
book: install .git
	PATH="$$(cd "$(BIN)" && pwd):$$PATH" dvc repro

test: install
	$(PYTEST) -m "not slow" $(PYTEST_OPTIONS)

test-all: install
	$(PYTEST) $(PYTEST_OPTIONS)

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

lab: EXTRAS := $(EXTRAS),lab
lab: install
	"$(BIN)/fabnb" lab

# It starts outside this folder, where pyenv would insist on a version that may not be there yet.
install:
	@cd / && $(PYTHON) "$(CURDIR)/tools/make_venv.py" $(EXTRAS)

# DVC needs a repository, which a source archive lacks.
.git:
	git init --quiet

pins: install
	"$(BIN)/uv" pip compile --quiet pyproject.toml --universal --upgrade --no-header --no-annotate \
		--extra dev --extra jax --extra lab --extra spark -o constraints.txt
