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
# PyTorch comes in the range that the package states. Outside it, pip would swap in the CUDA build.
RUN grep -oE '"torch(vision)?[<>=][^"]*"' /source/pyproject.toml | tr -d '"' >/tmp/torch.txt \
    && pip install --requirement /tmp/torch.txt --index-url https://download.pytorch.org/whl/cpu \
    && pip freeze | grep -E '^torch(vision)?==' >/tmp/torch.txt \
    && pip install --constraint /tmp/torch.txt /source
USER saliency
