PYTHON ?= python3
MINUTES ?= 5
BIN := .venv/bin
INSTALLED := .venv/.installed
WITH_CUDA := .venv/.with-cuda
CUDA_HEADERS := 'nvidia-cuda-runtime<14' 'nvidia-cuda-crt<14' 'nvidia-cuda-cccl<14'

# A run folder is never overwritten, so each demo gets its own.
RUN := weights/demo-$(shell date +%Y%m%d-%H%M%S)

# `make bench` times other people's cfgs too, where they are at hand. YOLOv4 is too large to train in every mode.
CFGS ?= cfg/yolov1-tiny.cfg cfg/yolov3-tiny.cfg cfg/yolov4-tiny.cfg $(wildcard ../shared/real/darknet-models/yolo-fastest-1.1/*.cfg)
LARGE_CFGS ?= $(wildcard ../shared/real/stock-cfgs/alexeyab/yolov4.cfg)
ONNX_FILES ?= $(wildcard ../shared/real/modern-models/*.onnx)
SPEED = $(BIN)/python benchmarks/speed.py $(FLAGS)
# With AVX-512, the tables are printed a second time, with only AVX2 in use.
HAS_AVX512 := $(shell grep -sl avx512f /proc/cpuinfo)

.PHONY: demo test test-windows test-arm lint bench test-gpu bench-gpu

demo: $(INSTALLED)
	$(BIN)/darknetpy train cfg/yolov1-tiny.cfg data/ --minutes $(MINUTES) --out $(RUN)
	$(BIN)/darknetpy test $(RUN) data/
	$(BIN)/darknetpy detect $(RUN) data/valid --out predictions

# The tests start many processes, which would each compile the source again without bytecode files.
# Idle BLAS threads would spin, and take time from the other worker.
test: $(INSTALLED)
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

PORTABLE_TESTS := -m pytest --numprocesses 2 --dist worksteal -p no:cacheprovider -k 'not cuda' @tests/platforms/portable.txt

test-windows: $(INSTALLED)
	tests/platforms/windows.sh $(PORTABLE_TESTS)

test-arm: $(INSTALLED)
	tests/platforms/arm.sh $(PORTABLE_TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[bench]'
	for simd in '' $(if $(HAS_AVX512),--avx2); do \
		$(SPEED) $$simd --only forward $(CFGS) $(LARGE_CFGS) && \
		$(SPEED) $$simd --only forward --skip ncnn cfg/resnet18-detector.cfg $(ONNX_FILES) && \
		$(SPEED) $$simd --only train $(CFGS) || exit; \
	done

test-gpu: $(WITH_CUDA)
	$(BIN)/pytest --gpu -k cuda

bench-gpu: $(WITH_CUDA)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python benchmarks/gpu.py $(FLAGS) cfg/yolov4-tiny.cfg

$(WITH_CUDA): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[cuda13]' $(CUDA_HEADERS)
	touch $@

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev,caffe,mpi,onnx,video]'
	touch $@
