# The sidecar of dev pods and jobs; it also stages data and serves files. Build it from the repository's root:
#   docker build -f images/sshd/Dockerfile .
# The base must be Debian or Ubuntu with Python 3.10 or later. Its nss_wrapper is loaded into users' programs, so an older
# base suits more images.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
FROM ${BASE_IMAGE}

# Host keys come from each user's Secret, so the ones that the package generates are removed.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates libnss-wrapper openssh-client openssh-server python3 python3-venv rclone rsync tcc \
    && rm -rf /etc/ssh/ssh_host_* /var/lib/apt/lists/*

# The sidecar's libraries, and the client's, which go into devpodctl.pyz.
COPY devpod_spawner/client/requirements.txt /usr/src/
RUN python3 -m venv /opt/agent \
    && /opt/agent/bin/pip install --no-cache-dir \
        "cryptography>=42" "h11>=0.16" "websockets>=13" --requirement /usr/src/requirements.txt

# Jupyter and a kernel, for users' images that lack them. It comes before our code, which changes more often.
ARG JUPYTERHUB_VERSIONS="5 6"
COPY images/sshd/bundle_jupyter.py /usr/src/
RUN /opt/agent/bin/python /usr/src/bundle_jupyter.py /usr/share/devpod-supplies ${JUPYTERHUB_VERSIONS} \
    && chmod -R a+rX /usr/share/devpod-supplies

# uv builds jobs' environments. Its wheel for musl is linked statically, so it runs on any image, and is a zip as it is.
RUN /opt/agent/bin/pip download --no-cache-dir --no-deps --platform "musllinux_1_1_$(uname -m)" --dest /tmp/uv "uv>=0.14,<0.15" \
    && install -m 644 /tmp/uv/*.whl /usr/share/devpod-supplies/uv.zip && rm -r /tmp/uv

COPY images/sshd /usr/src/sshd
COPY devpod_spawner/__init__.py /usr/src/devpod_spawner/
COPY devpod_spawner/agent /usr/src/devpod_spawner/agent
COPY devpod_spawner/client /usr/src/devpod_spawner/client
COPY devpod_spawner/core/__init__.py devpod_spawner/core/durations.py /usr/src/devpod_spawner/core/
COPY devpod_spawner/core/api/__init__.py /usr/src/devpod_spawner/core/api/
COPY devpod_spawner/core/api/results /usr/src/devpod_spawner/core/api/results
RUN sh /usr/src/sshd/assemble.sh

USER 1000
CMD ["devpod-agent", "sidecar"]
