PYTHON ?= python3
BIN := .venv/bin
FOLDERS := augment cli configs detection
BENCHMARKS := training prediction scoring loading augmentation commands

.PHONY: install demo test lint types gpu-check bench gpu-bench docs

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[albumentations,onnx,postgres,dev]"
	touch $@

demo: install
	$(BIN)/detaug train demo

test: lint types
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .

# mypy cannot follow setup.cfg's package_dir, so it reads the folders through links.
types: install
	mkdir -p build/typing/detaug
	$(foreach folder,$(FOLDERS),ln -sfn ../../../$(folder) build/typing/detaug/$(folder);)
	$(BIN)/mypy -p detaug

gpu-check: install
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA device found.')"
	$(BIN)/pytest -m gpu
	$(BIN)/detaug train demo

bench: install
	$(foreach name,$(BENCHMARKS),$(BIN)/python -m benchmarks.$(name) &&) true

gpu-bench: install
	$(BIN)/python -m benchmarks.training --case retinanet --case faster_rcnn

docs: install
	$(foreach script,$(wildcard docs/make_*.py),$(BIN)/python $(script) &&) true
