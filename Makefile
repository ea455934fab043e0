PYTHON ?= python3
BIN := .venv/bin
# Most of the suite waits on Slurm, so it takes more workers than cores.
WORKERS ?= 10
TEST = -m pytest -n $(WORKERS) --dist loadgroup
# A version for uv to find or download, or the path of an interpreter.
NEWEST_PYTHON ?= 3.15
OLD_PATHS = $(shell find src/walkaway -mindepth 2 -type f -name '*.py')

# A run starts hundreds of Python processes, and each would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs reference chaos bench jade-check jade-compare clean
.PHONY: test-floors test-newest slurm-versions

demo: .venv/installed
	rm -rf demo-output
	$(BIN)/walkaway submit examples/demo.toml --local -o demo-output
	$(BIN)/walkaway logs combine -o demo-output
	$(BIN)/walkaway events query -o demo-output \
		"select split_part(job, '-', 1) as job, outcome, count(*) as attempts, sum(seconds) as seconds \
		from attempts where started is not null group by all order by all"

test: .venv/installed-dev
	$(BIN)/python $(TEST)

# Only what users install is held at its floor. The test tools are the newest that fit.
test-floors: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv-floors
	$(BIN)/uv pip compile --quiet --python .venv-floors --resolution lowest-direct --extra pandas \
		pyproject.toml >.venv-floors/floors.txt
	$(BIN)/uv pip install --quiet --python .venv-floors --constraints .venv-floors/floors.txt -e '.[test]'
	.venv-floors/bin/python $(TEST)

test-newest: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --seed --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest -e '.[test]'
	.venv-newest/bin/python $(TEST)

lint: .venv/installed-dev
	$(BIN)/ruff check . $(OLD_PATHS)
	$(BIN)/ruff format --check . $(OLD_PATHS)
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

reference: .venv/installed-dev
	$(BIN)/python -m docs.tools.reference

chaos: .venv/installed-dev
	$(BIN)/python -m chaos

# One version alone: make slurm-versions SLURM=26.05
slurm-versions: .venv/installed-dev
	$(BIN)/python -m chaos.testbed.versions --workers $(WORKERS) $(SLURM)

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

jade-check: .venv/installed-dev
	$(BIN)/python -m chaos.jade.differential

jade-compare: .venv/installed-dev
	$(BIN)/python -m chaos.jade.compare

clean:
	rm -rf .venv .venv-floors .venv-newest demo-output build src/*.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@ .venv/installed
