# The image for every pod of rayjob.yaml. From the root of the checkout:
#   python -m pip wheel --no-deps -w dist .
#   docker build -f examples/kuberay/Dockerfile -t YOUR-REGISTRY/raydali .
FROM rayproject/ray:2.61.0-py312
# Where the nodes' NVIDIA driver is older than 580: --build-arg CUDA=cuda12 --build-arg TORCH=cu126
ARG CUDA=cuda13
ARG TORCH=cu130
# Without `video`, the container gets no NVDEC.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
COPY --chown=ray dist/raydali-*.whl /tmp/wheels/
# Ray's image comes with a CuPy, and two of them overwrite each other's files.
RUN pip uninstall --yes cupy-cuda12x cupy-cuda13x && pip install --no-cache-dir uv==0.14.0 && \
    uv pip install --no-cache --python "$(which python)" --torch-backend "$TORCH" \
    "$(ls /tmp/wheels/raydali-*.whl)[torch,train,$CUDA]" torch==2.13.0
COPY --chown=ray examples /home/ray/examples
