"""`proxy_command.py URL TOKEN_FILE`: devpodctl's WebSocket client, pointed at jupyter-sshd-proxy."""

import sys

from devpod_spawner.client.ssh.proxy import relay
from devpod_spawner.client.transport.websocket import WebSocket

if __name__ == "__main__":
    url, token_file = sys.argv[1:]
    with open(token_file) as token:
        headers = {"Authorization": f"token {token.read()}"}
    relay(WebSocket(url, headers, None, 60), lambda: None)
