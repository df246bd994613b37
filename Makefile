PYTHON ?= python3
BIN := .venv/bin
# `make run` with no DATA trains the smallest networks on drawn pictures.
DRAWN := drawn-photos

SERVERS := .venv/servers
OLDEST_KFP := 2.15

.PHONY: install run test test-cluster lint bench gpu-kit vocabularies

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

run: install
ifdef DATA
	$(BIN)/os2e run "$$DATA" $(ARGS)
else
	@echo "No DATA given: training on drawn pictures, not photos. For yours: make run DATA=folder"
	test -d $(DRAWN) || $(BIN)/os2e draw $(DRAWN)
	$(BIN)/os2e run $(DRAWN) --preset smoke $(ARGS)
endif

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

# The slow tests: killed processes, and real S3, PostgreSQL, MLflow and Kubernetes API servers on
# loopback. Needs micromamba.
test-cluster: $(SERVERS)/installed .venv/kfp-$(OLDEST_KFP)
	PATH="$$PATH:$$PWD/$(SERVERS)/bin" $(BIN)/pytest tests/cluster $(ARGS)

$(SERVERS)/installed: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[server]'
	micromamba create --quiet --yes --prefix "$$PWD/$(SERVERS)" --channel conda-forge \
		etcd kubernetes-client kubernetes-server kustomize postgresql seaweedfs
	touch $@

# The protos by which the oldest backend that docs/deploy.md names would read our pipelines.
.venv/kfp-%: .venv/installed
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $@ \
		kfp-pipeline-spec==$*.0 kfp-kubernetes==$*.0
	touch $@

# Speed beside the peers, on the labelled photos in DATA. ARGS may name rows, or a --model.
bench: .venv/peers-installed
	@test -n "$$DATA" || { echo "Name the photos: make bench DATA=folder"; exit 2; }
	$(BIN)/python benchmarks/speed.py "$$DATA" $(ARGS)

.venv/peers-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

# What benchmarks/gpu.py needs on a machine that has torch and timm, and no way to download more.
GPU_PYTHON ?= 3.12
gpu-kit: install
	$(BIN)/python -m pip install --quiet --upgrade --target .gpu-kit --only-binary :all: \
		--python-version $(GPU_PYTHON) imagecodecs pillow-heif pyarrow pydantic pyvips pyvips-binary \
		rawpy scipy threadpoolctl tifffile
	@# They are not imported, but their versions are part of the feature store's keys.
	$(BIN)/python -m pip install --quiet --upgrade --target .gpu-kit --no-deps open-clip-torch openvino

# After a change to a built-in vocabulary: its embeddings, which ship so that no user computes them.
vocabularies: install
	$(BIN)/python -m os2e.backbones.vocabulary timm/vit_base_patch32_clip_224.openai timm/ViT-B-16-SigLIP2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
