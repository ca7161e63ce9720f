PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test signals sanitize lint ops bench clean

run: .venv/.base
	$(BIN)/opdsl build
	$(BIN)/sphinx-build -q -W -n docs _build/manual
	$(BIN)/python examples/train.py
	@echo "Operator reference: $(CURDIR)/_build/html/index.html"
	@echo "Manual:             $(CURDIR)/_build/manual/index.html"

test: .venv/.dev
	$(BIN)/pytest -q -rs -n auto --dist loadfile

# The example library, all the way to its installed wheel.
signals: .venv/.dev
	cd examples/signals && ../../$(BIN)/opdsl build --strict && ../../$(BIN)/opdsl test --thorough
	rm -rf _build/signals
	$(BIN)/pip wheel -q --no-deps --wheel-dir _build/signals examples/signals
	$(BIN)/pip install -q --no-deps --target _build/signals/site _build/signals/*.whl
	PYTHONPATH=_build/signals/site $(BIN)/pytest -q examples/signals/tests

# Python itself is not instrumented, so the sanitizers' library must be loaded before it.
SANITIZE := -g -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: .venv/.dev
	CFLAGS="$(SANITIZE) -Wall -Wextra -Werror" LDFLAGS="$(SANITIZE)" ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD=$$(cc -print-file-name=libasan.so) $(BIN)/pytest -q -s tests/runtime/native/test_glue.py

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

ops: .venv/.base
	$(BIN)/opdsl build --no-docs

bench: .venv/.dev
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv _build build *.egg-info docs/reference

# mypy and editors find the package by its name through the link.
.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	mkdir -p .venv/src && ln -sfn ../.. .venv/src/opdsl
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
