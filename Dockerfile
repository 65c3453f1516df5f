# insearch on NVIDIA GPUs. docs/install.md says how to run it, and what has been tried.
# hadolint global ignore=DL3008
ARG CUDA=13.0.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-dev python3-venv
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv && python3 -m venv /opt/insearch
WORKDIR /source
COPY . .
ARG EXTRAS=serve
RUN /opt/uv/bin/uv pip install --no-cache --compile-bytecode --python /opt/insearch --overrides gpu-overrides.txt \
    --config-settings-package insearch:cmake.define.INSEARCH_CUDA=ON ".[gpu,${EXTRAS}]"

# The kernels have a static CUDA runtime, and the extra `gpu` brings cuDNN and the rest as wheels.
FROM nvidia/cuda:${CUDA}-base-ubuntu24.04
RUN apt-get update && apt-get install -y --no-install-recommends python3 ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 1777 /cache /data
COPY --from=build /opt/insearch /opt/insearch
# `video` is for decoding on the GPU. The models and what is made from them go to /cache.
ENV PATH=/opt/insearch/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility,video XDG_CACHE_HOME=/cache
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["insearch"]
CMD ["doctor", "--device", "cuda"]
