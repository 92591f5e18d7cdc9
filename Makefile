PYTHON ?= python3
BIN := .venv/bin
FOLDERS := augment cli configs detection
# For `make bench`: give a real data set, and a detector trained on it, for figures that mean more.
DATA ?= build/shapes
CHECKPOINT ?= build/demo

.PHONY: install demo test lint types imports gpu-check bench gpu-bench docs

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[albumentations,cluster,onnx,postgres,transformers,dev]"
	touch $@

demo: install
	$(BIN)/detaug train demo

test: lint types imports
	$(BIN)/python -m compileall -q $(FOLDERS)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .

# These tools cannot follow setup.cfg's package_dir, so they read the folders through links.
build/typing/detaug:
	mkdir -p $@
	$(foreach folder,$(FOLDERS),ln -sfn ../../../$(folder) $@/$(folder);)

types: install build/typing/detaug
	$(BIN)/mypy -p detaug

imports: install build/typing/detaug
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache

gpu-check: install
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA device found.')"
	$(BIN)/pytest -m gpu -n 6
	$(BIN)/detaug train demo

bench: install | $(DATA) $(CHECKPOINT)
	$(BIN)/python -m benchmarks.training --data $(DATA)
	$(BIN)/python -m benchmarks.prediction $(CHECKPOINT)
	$(BIN)/python -m benchmarks.augmentation --photos $(DATA)
	$(BIN)/python -m benchmarks.mosaic $(DATA)
	$(BIN)/python -m benchmarks.scoring
	$(BIN)/python -m benchmarks.loading
	$(BIN)/python -m benchmarks.commands

build/shapes: | install
	$(BIN)/python -c "from pathlib import Path; from detaug.detection.data.synthetic import make_shapes; make_shapes(Path('$@'), 128, 8, 640)"

build/demo: | install
	$(BIN)/detaug train demo --out $@

gpu-bench: install
	$(BIN)/python -m benchmarks.training --rounds 2 \
		$(addprefix --case ,retinanet faster_rcnn mask_rcnn ssd yolo quick)
	$(BIN)/python -m benchmarks.training --rounds 2 --case quick train.cuda_graphs=true
	$(BIN)/python -m benchmarks.jobs

docs: install
	$(foreach script,$(wildcard docs/make_*.py),$(BIN)/python $(script) &&) true
