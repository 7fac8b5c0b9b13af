"""Small socket chores."""

import contextlib
import socket

PLAIN_PORT = 2222
AGENT_PORT = 2223


def listen_everywhere(port: int) -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=socket.SOMAXCONN
        )
    return socket.create_server(("", port), backlog=socket.SOMAXCONN)


def hang_up(connection: socket.socket) -> None:
    """End the connection for every thread and process that holds it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
