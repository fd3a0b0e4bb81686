# The image for every pod of rayjob.yaml. From the root of the checkout:
#   python -m pip wheel --no-deps -w dist .
#   docker build -f examples/kuberay/Dockerfile -t YOUR-REGISTRY/raydali .
FROM rayproject/ray:2.61.0-py312
# Use cuda12, and a PyTorch built for it, where the nodes' NVIDIA driver is older than 580.
ARG CUDA=cuda13
COPY --chown=ray dist/raydali-*.whl /tmp/wheels/
RUN pip install --no-cache-dir "$(ls /tmp/wheels/raydali-*.whl)[torch,train,$CUDA]"
COPY --chown=ray examples /home/ray/examples
