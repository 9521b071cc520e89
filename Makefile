PYTHON ?= python3
MINUTES ?= 3
BIN := .venv/bin
INSTALLED := .venv/.installed

# A run folder is never overwritten, so each demo gets its own.
RUN := weights/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test lint

demo: $(INSTALLED)
	$(BIN)/darknetpy train cfg/yolov1-tiny.cfg data/ --minutes $(MINUTES) --out $(RUN)
	$(BIN)/darknetpy test $(RUN) data/
	$(BIN)/darknetpy detect $(RUN) data/valid --out predictions

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
