# From the repository's root:
#   docker build -f infra/Dockerfile --target cpu  -t saliency-flows:cpu  .
#   docker build -f infra/Dockerfile --target cuda -t saliency-flows:cuda .

FROM python:3.11-slim AS base
# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 saliency \
    && install -d -m 1777 /cache
ENV PIP_NO_CACHE_DIR=1 \
    DO_NOT_TRACK=1 \
    HF_HOME=/cache/huggingface \
    NUMBA_CACHE_DIR=/cache/numba \
    SALIENCY_CACHE=/cache/saliency \
    PREFECT_HOME=/cache/prefect
COPY pyproject.toml README.md LICENSE /source/
COPY saliency_core /source/saliency_core
COPY flows /source/flows
CMD ["saliency", "--help"]

# PyTorch's usual wheels bring the CUDA libraries. The host provides the driver.
FROM base AS cuda
RUN pip install /source
USER saliency

FROM base AS cpu
RUN pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu \
    && pip install /source
USER saliency
