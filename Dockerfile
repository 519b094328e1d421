# An image for any node of a cluster, or for one machine. docs/cluster.md has the commands.
# torch's wheel brings CUDA with it, so the host needs only NVIDIA's driver, 580 or later.
FROM python:3.11-slim-bookworm

# KubeRay probes with wget, torch.compile needs a compiler, and runs record their git commit.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git wget \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "ray[default,tune]==2.61.0" torch==2.14.1 torchvision==0.29.1

COPY . /opt/blacksmith-sweeps
RUN pip install --no-cache-dir /opt/blacksmith-sweeps && useradd --create-home --uid 1000 researcher

USER 1000
WORKDIR /home/researcher
ENV MLFLOW_DISABLE_TELEMETRY=true RAY_USAGE_STATS_ENABLED=0
CMD ["blacksmith", "--help"]
