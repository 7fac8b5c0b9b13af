#!/bin/sh
# The last step of the Dockerfile: installs devpod-agent, and builds what it copies into pods.
set -eu
python=/opt/agent/bin/python
payload=/usr/share/devpod
site=$($python -c 'import site; print(site.getsitepackages()[0])')

mv /usr/src/devpod_spawner "$site"
mv /usr/src/sshd/devpod-agent /usr/local/bin
mv /usr/src/sshd/payload $payload
$python -I /usr/src/sshd/fill_payload.py $payload
$python -m devpod_spawner.client.bundle $payload/lib/devpodctl.pyz
tcc -shared -nostdlib -o $payload/lib/not_root.so /usr/src/sshd/not_root.c
$python -m compileall -q "$site/devpod_spawner/agent"

# Any uid runs these, whatever the umask of the checkout was.
chmod -R a+rX $payload "$site/devpod_spawner"
chmod a+rx /usr/local/bin/devpod-agent $payload/bin/* $payload/libexec/*
