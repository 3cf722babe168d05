# Each target first makes .venv, and installs again whenever the dependencies have changed.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: lab test quick lint pytests quick-tests book test-site bench results studies

# The server's root holds both `notebooks` and `book`, so that the links between them open.
lab: $(READY)
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/START_HERE.ipynb

# Lint and the website take their turns on the cores while the tests run.
test: $(READY)
	$(MAKE) -j 2 pytests lint book

quick: $(READY)
	$(MAKE) -j 2 lint quick-tests

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Two workers with one torch thread each. `conftest.py` keeps a chapter's cells with one worker.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup

pytests: $(READY)
	$(PYTEST) --nbval

# The doctests, and the tests of tensors, spaces, checks and figures. None of them trains an agent.
quick-tests: $(READY)
	$(PYTEST) rnnrl_lessons tests/buffers tests/checks tests/figures --ignore tests/checks/test_diagnosis.py \
		$(patsubst %,tests/envs/test_%.py,packing spaces tasks) \
		$(patsubst %,tests/test_%.py,exercises heads inputs layout linear_recurrence memories pages revision sequences unrolling)

# Always from scratch: a second build does not repeat the warnings of the first.
book: $(READY)
	rm -rf book/_build
	$(BIN)/python book/_ext/build_site.py

# Needs chromium on the PATH, or `.venv/bin/playwright install chromium`.
test-site: book
	$(BIN)/pytest -q book/tests

# These three take an hour or two each, and rewrite the book's pages on speed, results and studies.
bench: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[peers]'
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/speed.py

results: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[tasks]'
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/learning.py

studies: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/book_studies.py

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[lab,book,test]'
	touch $@
