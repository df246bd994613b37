PYTHON ?= python3
BIN := .venv/bin
# `make run` with no DATA trains the smallest networks on drawn pictures.
DRAWN := drawn-photos

SERVERS := .venv/servers
OLDEST_KFP := 2.15
GPU_KIT := .gpu-kit.tar.gz
# gpu-check does not import these, but their versions are part of the feature store's keys.
ONLY_VERSIONS := imagecodecs openvino

.PHONY: install run test test-cluster lint bench gpu-check gpu-kit vocabularies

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

# Every GPU test, then the speeds beside timm on all cores and on a pod's two. It runs under PYTHON,
# not in .venv, and takes the libraries that are missing there from any kit.
gpu-check:
	@set -e; kit=$$(mktemp -d); trap 'rm -rf "$$kit"' EXIT; \
	if test -f $(GPU_KIT); then tar -xzf $(GPU_KIT) -C "$$kit"; fi; \
	export PYTHONPATH="$$PWD:$$kit" PYTHONUNBUFFERED=1; \
	$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("there is no GPU here")'; \
	$(PYTHON) -m pytest --noconftest --quiet tests/gpu || failed=1; \
	$(PYTHON) benchmarks/gpu.py $(ARGS); \
	OMP_NUM_THREADS=2 taskset --cpu-list 0,1 $(PYTHON) benchmarks/gpu.py $(ARGS); \
	test -z "$$failed" || { echo "GPU tests failed: see above"; exit 1; }

# What gpu-check needs on a machine with no downloads, beyond torch and the usual scientific stack.
# If it lacks that too: ALSO="pyarrow pytest scipy threadpoolctl tifffile".
GPU_PYTHON ?= 3.12
gpu-kit: install
	@set -e; kit=$$(mktemp -d); trap 'rm -rf "$$kit"' EXIT; \
	fetch="$(BIN)/python -m pip install --quiet --no-compile --python-version $(GPU_PYTHON)"; \
	$$fetch --no-deps --target "$$kit" $(ONLY_VERSIONS); \
	find "$$kit" -mindepth 1 -maxdepth 1 ! -name '*.dist-info' -exec rm -r {} +; \
	$$fetch --no-deps --target "$$kit" cffi pillow-heif pycparser pyvips \
		pyvips-binary rawpy 'timm<1.1'; \
	$$fetch --only-binary :all: --upgrade --target "$$kit" pydantic $(ALSO); \
	tar -czf $(GPU_KIT) -C "$$kit" .

# After a change to a built-in vocabulary: its embeddings, which ship so that no user computes them.
vocabularies: install
	$(BIN)/python -m os2e.backbones.vocabulary timm/vit_base_patch32_clip_224.openai timm/ViT-B-16-SigLIP2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
