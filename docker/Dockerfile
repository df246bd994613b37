# One image runs the pipeline's tasks, the MLflow server and `os2e serve`. See docs/deploy.md.
#
#   docker build -f docker/Dockerfile -t os2e:0.5.0 .
#   docker build -f docker/Dockerfile -t os2e:0.5.0-cuda --build-arg VARIANT=cuda .

# Any Linux with glibc, Python 3.11 and its venv module. PyTorch's wheels bring their own CUDA.
ARG BASE=docker.io/library/python:3.11.14-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/os2e/bin:$PATH \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    PYTHONUNBUFFERED=1
ARG PIP_NO_CACHE_DIR=1
ARG PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# The libraries come first, so that a change to the code rebuilds only a small layer.
ARG VARIANT=cpu
ARG CPU_TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY pyproject.toml docker/constraints.txt docker/requirements.py ./
RUN python3 -m venv /opt/os2e \
    && case "$VARIANT" in \
        cpu) pip install -c constraints.txt --no-deps -i "$CPU_TORCH_INDEX" torch torchvision ;; \
        cuda) ;; \
        *) echo "VARIANT is cpu or cuda, not $VARIANT" >&2; exit 1 ;; \
    esac \
    && python3 requirements.py > requirements.txt \
    && pip install -c constraints.txt -r requirements.txt

COPY README.md ./
COPY components components
COPY os2e os2e
COPY pipeline pipeline
RUN pip install --no-deps . && pip check && rm -rf build os2e.egg-info

# Presets whose networks go into the image, such as "quick smoke". With none, networks are
# downloaded to /tmp when a task needs them.
ARG PRESETS=""
ARG BAKED=${PRESETS:+/opt/weights}
ENV HF_HUB_CACHE=${BAKED:-/tmp/.cache/huggingface/hub}
COPY docker/bake.py docker/
RUN if [ -n "$PRESETS" ]; then python3 docker/bake.py $PRESETS && chmod -R a+rwX /opt/weights; fi

# Everything else that is written goes to /tmp. PyTorch asks for the user's name, which an
# arbitrary UID has only through USER. Some clusters mount the GPU driver in /usr/local/nvidia.
ENV HOME=/tmp \
    OS2E_HOME=/tmp/.os2e \
    USER=os2e \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /tmp
USER 10001:10001
CMD ["os2e", "--help"]
