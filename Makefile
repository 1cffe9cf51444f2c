PYTHON ?= python3
BIN := .venv/bin

# Most tests wait for other processes, so three workers fill two cores.
WORKERS ?= 3
# They start hundreds of processes, which must not each compile the package again.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest

.PHONY: demo live test soak lint manual reference base install

demo: install
	out=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/sdflmq-pso run --config examples/demo.toml --placement random --out $$out/random && \
	$(BIN)/sdflmq-pso run --config examples/demo.toml --placement pso --out $$out/pso && \
	$(BIN)/sdflmq-pso report $$out/random $$out/pso --out $$out/comparison.html

live: install
	$(BIN)/python examples/live.py --out runs/live-$$(date +%Y%m%d-%H%M%S)

test: install
	$(PYTEST) --numprocesses $(WORKERS) --dist loadgroup --durations 15

soak: install
	$(PYTEST) -m soak

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manual: install
	$(BIN)/zensical build --clean --strict

reference: install
	$(BIN)/python docs/reference/generate.py

base:
	compose/base.sh

install: .venv/installed

# A .pth file lends .venv the torch that $(PYTHON) already has, also when that is itself a virtual environment.
.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PYTHON) -c 'import importlib.util as u, pathlib; s = u.find_spec("torch"); s and print(pathlib.Path(s.origin).parents[1])' \
		> "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/installed-torch.pth"
	$(BIN)/python -m pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/python -m pip install --editable '.[all]' --group dev
	touch $@
