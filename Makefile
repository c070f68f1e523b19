# `make demo` and `make test` set up everything that they need, in .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-deployment lint install

demo: install
	$(BIN)/python examples/demo.py

test: install $(VENV)/scatter.done
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# Also the tests that `make test` skips: slow ones, and those that need Ray, SHAP, bitsandbytes and sentence-transformers.
test-deployment: install
	$(PIP) --editable '.[test,deployment-test]'
	GRAPHTREE_SLOW_TESTS=1 $(BIN)/python -m pytest tests/deployment

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

install: $(VENV)/packages.done $(VENV)/spacy-model.done

# pip compiles bytecode on one core, and compileall on all. Like pip, skip the files that are for another Python version.
$(VENV)/packages.done: setup.cfg constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) pip setuptools wheel
	$(PIP) --no-compile torch
	$(PIP) --no-compile --editable '.[test]'
	$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib || true
	touch $@

# spaCy's own download comes from GitHub. Where that cannot be reached, conda-forge has the same model.
$(VENV)/spacy-model.done: | $(VENV)/packages.done
	$(BIN)/python -c 'import en_core_web_sm' 2>/dev/null \
	|| $(BIN)/python -m spacy download en_core_web_sm 2>$(VENV)/spacy-download.log \
	|| { conda=$$(command -v micromamba || command -v mamba || command -v conda) \
	       || { echo "spacy download failed ($(VENV)/spacy-download.log), and there is no conda to try instead."; exit 1; }; \
	     rm -rf $(VENV)/conda \
	     && "$$conda" create --quiet --yes --prefix "$(CURDIR)/$(VENV)/conda" --channel conda-forge --no-deps spacy-model-en_core_web_sm=3.8.0 \
	     && find $(VENV)/conda -name 'en_core_web_sm*' -type d -prune -exec cp -R {} $(VENV)/lib/python3*/site-packages \; ; }
	$(BIN)/python -c 'import en_core_web_sm'
	touch $@

# pip's wheel cache does not know which torch a build was for, so it is not used. The linker strips debug symbols, hence -g0.
# A CPU build compiles two extensions at once. A CUDA build cannot: torch switches one shared compiler between c++ and nvcc.
$(VENV)/scatter.done: constraints.txt | $(VENV)/packages.done
	if command -v c++ >/dev/null; then \
	  echo "Building torch-scatter, which takes a few minutes, once."; \
	  cpu_only=$$(command -v nvcc >/dev/null && $(BIN)/python -c 'import torch; print(int(not torch.cuda.is_available()))' || echo 1); \
	  FORCE_ONLY_CPU=$$cpu_only CXXFLAGS="-g0 -DNDEBUG" $(PIP) --no-build-isolation --no-cache-dir --no-deps --force-reinstall \
	    --config-settings=--build-option="build_ext --parallel $$((1 + cpu_only))" torch-scatter && touch $@; \
	else echo "No C++ compiler: the torch-scatter tests will be skipped."; fi
