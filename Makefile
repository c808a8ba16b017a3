PORT ?= 8000
HOST ?= 127.0.0.1
UV := $(or $(shell command -v uv),.tools/bin/uv)

# The tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test coverage lint sdk install

run: install
	.venv/bin/samplewise serve --host $(HOST) --port $(PORT)

# A third process fills the waits for servers. Reordered by their number of tests, the slowest files would run last.
PYTEST = pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test: install
	.venv/bin/$(PYTEST)

coverage: install
	.venv/bin/coverage erase
	.venv/bin/coverage run --module $(PYTEST)
	.venv/bin/coverage combine --quiet
	.venv/bin/coverage report

lint: install node_modules
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	node_modules/.bin/biome ci --error-on-warnings
	.venv/bin/mypy
	.venv/bin/lint-imports

# Regenerates the SDK's types after a change to a route or a schema.
sdk: install
	.venv/bin/python -m tools.generate_sdk

run: GROUPS = --no-dev

install: $(UV)
	$(UV) sync --locked --inexact --all-extras $(GROUPS)

node_modules: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
