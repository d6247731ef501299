PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo docs lint test test-gpu test-full test-oldest stores weights reference \
	benchmark-throughput benchmark-gpu benchmark-race benchmark-wavenet benchmark-accuracy \
	benchmark-ozone benchmark-service benchmark-pretrained

install: .venv/installed

# torch goes first, so that nothing else picks another version. On Linux it is the CUDA build.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/wlstme demo

# The manual, into site/. A broken link or anchor fails it.
docs: .venv/installed-dev
	$(BIN)/zensical build --clean --strict

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-gpu: .venv/installed-dev
	$(BIN)/pytest -q -m gpu

test-full: test
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

# The newest Python and the oldest torch that the project allows. It downloads several gigabytes.
test-oldest: .venv/installed-dev
	WLSTME_TEST_PYTHON=python3.12 WLSTME_TEST_TORCH=2.11.0 $(BIN)/pytest -q tests/system/test_install.py -k wheel

reference: install
	$(BIN)/python -m wlstme.cli.reference > docs/config.md

# The stores of the benchmark tasks, from the public data sets in $(DATA).
stores: stores/beijing-daily.zarr stores/taiwan-daily.zarr stores/seoul.zarr stores/networks

stores/networks:
	mkdir -p stores && ln -s $(abspath $(DATA))/networks $@

stores/taiwan.zarr: | install
	$(BIN)/wlstme ingest $(DATA)/taiwan/taiwan_hourly.nc --out $@

stores/%-daily.zarr: | stores/%.zarr
	$(BIN)/wlstme ingest $| --resample 1D --out $@

INGESTED := $(patsubst %,stores/%.zarr,beijing seoul aemet camels kiel uci-italy nea-nidelv)
$(INGESTED): stores/%.zarr: | install
	$(BIN)/wlstme ingest --config configs/ingest/$*.yaml --out $@ \
		--folder $$(sed -n 's|^folder: ../shared/data|$(DATA)|p' configs/ingest/$*.yaml)

weights: stores $(INGESTED)
	$(BIN)/wlstme pretrain --config configs/pretraining/shipped.yaml --out runs/weights
	cp runs/weights/model/* wlstme/weights/

.venv-peers/ready:
	PYTHON=$(PYTHON) benchmarks/peers.sh

BENCHMARK := @OMP_NUM_THREADS=1 WANDB_MODE=disabled $(BIN)/python -m

benchmark-throughput: install .venv-peers/ready
	$(BENCHMARK) benchmarks.throughput

benchmark-gpu: install .venv-peers/ready
	$(BENCHMARK) benchmarks.gpu

benchmark-race: stores .venv-peers/ready
	$(BENCHMARK) benchmarks.race

benchmark-wavenet: stores .venv-peers/ready
	$(BENCHMARK) benchmarks.wavenet

benchmark-accuracy: stores
	$(BENCHMARK) benchmarks.accuracy

benchmark-ozone: install stores
	$(BENCHMARK) benchmarks.ozone --model.budget=0.5 --evaluation.every=3

benchmark-service: install stores stores/camels.zarr
	$(BENCHMARK) benchmarks.service weather --model.budget=0.5 --evaluation.every=5
	$(BENCHMARK) benchmarks.service outages --model.budget=0.4 --model.members=1 --evaluation.every=5
	$(BENCHMARK) benchmarks.service floods --model.budget=0.25

benchmark-pretrained: stores
	$(BENCHMARK) benchmarks.pretrained
