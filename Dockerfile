FROM python:3.11-slim

ARG EXTRAS=local,postgres
ARG UID=1000
ENV DAGSTER_HOME=/opt/dagster HF_HOME=/opt/models PYTHONUNBUFFERED=1

COPY pyproject.toml requirements.lock README.md /src/
COPY dq_pipeline /src/dq_pipeline
# The default build of torch brings several GB of CUDA.
RUN pip install --no-cache-dir "uv>=0.8" \
 && uv pip install --system --no-cache --compile-bytecode --torch-backend cpu \
      --constraint /src/requirements.lock "/src[${EXTRAS}]"

# A new named volume takes its owner from the folder that it covers.
RUN useradd --create-home --uid "${UID}" dq \
 && install -d -o dq /opt/dagster /opt/dagster/storage /opt/models /project
COPY deploy/dagster.yaml deploy/workspace.yaml /opt/dagster/

USER dq
WORKDIR /opt/dagster
CMD ["dq", "--help"]
