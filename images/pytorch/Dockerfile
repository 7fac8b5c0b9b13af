# The image that researchers work in: PyTorch, JupyterLab and VS Code. See docs/building-images.md, or from the repository's root:
#   docker build -f images/pytorch/Dockerfile -t REGISTRY/devpod-pytorch .
# VARIANT is cuda or rocm. In place of the bases below, any Debian or Ubuntu with Python 3.10 or later and pip will do.
ARG VARIANT=cuda
ARG BASE_IMAGE

FROM docker.io/pytorch/pytorch:2.15.0-cuda13.2-cudnn9-runtime AS cuda-amd64

# PyTorch's own image has CUDA only on amd64, but its wheels for arm64 bring their CUDA libraries.
FROM docker.io/library/python:3.12-slim-trixie AS cuda-arm64
RUN python3 -m pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cu132 torch==2.15.0 torchvision
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM docker.io/rocm/pytorch:rocm10.2.0_ubuntu24.04_py3.12_pytorch_release_2.15.0 AS rocm-amd64
# MIOpen locks these databases, which would otherwise be in a home that several nodes share.
ENV MIOPEN_USER_DB_PATH=/tmp/miopen \
    MIOPEN_CUSTOM_CACHE_DIR=/tmp/miopen

FROM ${BASE_IMAGE:-$VARIANT-$TARGETARCH}

USER root
# PyTorch's images use Ubuntu's own Python, for which pip installs nothing without the first (PEP 668).
# The others are as in NVIDIA's images. The hub overrides the last in containers that ask for no GPU.
ENV PIP_BREAK_SYSTEM_PACKAGES=1 \
    PATH=/usr/local/nvidia/bin:/usr/local/cuda/bin:${PATH} \
    NVIDIA_VISIBLE_DEVICES=all

# torch.compile and Triton compile C and C++ against Python.h, which the system's Python has in a package of its own.
# In a venv, such as ROCm's, pip installs into a user's home only if the venv is open to other packages.
RUN system_python=$(python3 -c 'import sys; sys.base_prefix == "/usr" and print("python3.%d" % sys.version_info.minor)') \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash ca-certificates curl g++ gcc git kitty-terminfo less make nano ncurses-term openssh-client procps tmux unzip vim \
        ${system_python:+$system_python-dev $system_python-venv} \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && venv=$(python3 -c 'import sys; print(sys.prefix)')/pyvenv.cfg \
    && { [ ! -e "$venv" ] || sed -i 's/^\(include-system-site-packages\).*/\1 = true/' "$venv"; }

# conda-forge's code-server, fetched with the certificates that pip trusts. It is started by its makers' script,
# since conda-forge's needs Node.js on PATH and keeps extensions where users cannot write.
ARG CODE_SERVER=code-server=4
RUN export HOME=/tmp/conda PIP_ROOT_USER_ACTION=ignore \
    && python3 -m pip install --no-cache-dir --no-compile --target=$HOME "py-rattler>=0.30,<0.31" \
    && SSL_CERT_FILE=$(python3 -m pip config --global get global.cert 2>/dev/null || echo /etc/ssl/certs/ca-certificates.crt) \
        PYTHONPATH=$HOME python3 -c 'import asyncio, sys, rattler; \
found = asyncio.run(rattler.solve(["conda-forge"], sys.argv[1:], virtual_packages=rattler.VirtualPackage.detect())); \
asyncio.run(rattler.install(found, "/opt/code-server", show_progress=False))' "${CODE_SERVER}" \
    && ln -s /opt/code-server/bin/node /opt/code-server/share/code-server/lib/node \
    && ln -s /opt/code-server/share/code-server/bin/code-server /usr/local/bin/ \
    && code-server --version \
    && rm -rf $HOME /opt/code-server/include /opt/code-server/lib/node_modules

# Keep this on the hub's major version.
ARG JUPYTERHUB_VERSION=5.5.0
# For the launchers. DeepSpeed compiles CUDA code when it runs, so add it only on a `devel` base.
ARG EXTRA_PACKAGES=accelerate
# rfc3987-syntax checks a string format that Jupyter does not use, and costs every start two seconds.
# Users cannot write bytecode here, so without compileall they would compile on every import.
RUN export PIP_ROOT_USER_ACTION=ignore \
    && python3 -m pip install --no-cache-dir --no-compile \
        "jupyterhub==${JUPYTERHUB_VERSION}" "jupyterlab>=4.2,<5" ipywidgets jupyter-server-proxy matplotlib numpy tensorboard uv \
    && python3 -m pip install --no-cache-dir --no-compile --no-build-isolation ${EXTRA_PACKAGES} \
    && python3 -m pip uninstall --yes rfc3987-syntax \
    && { python3 -m compileall -qq -j 0 -x '/(tests?|testing/_internal)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" \
        || echo "Some files are for another Python, and stay without bytecode."; }

USER 1000:100
CMD ["jupyterhub-singleuser"]
