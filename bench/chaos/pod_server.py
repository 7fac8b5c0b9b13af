"""Runs in each dev pod in place of Jupyter. It stores what is PUT to it, and runs what is POSTed as a cell."""

import functools
import importlib
import json
import os
import site
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any

ONE_CELL = threading.Lock()


@functools.cache
def kernel() -> Any:
    """A real kernel, whose variables the pod keeps as it does a notebook's."""
    site.main()
    os.environ["DEVPOD_VARIABLES_KEY"] = os.path.expanduser("~/chaos.ipynb")
    return importlib.import_module("jupyter_client.manager").start_new_kernel(startup_timeout=300)


class Handler(BaseHTTPRequestHandler):
    """Answers every GET, stores each PUT as a file, and answers each POST with what its cell printed."""

    def do_GET(self) -> None:
        self.send_response(204)
        self.end_headers()

    def do_PUT(self) -> None:
        folder = os.path.expanduser("~/chaos")
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, os.path.basename(self.path)), "wb") as file:
            file.write(self.body())
        self.do_GET()

    def do_POST(self) -> None:
        outputs: list[Any] = []
        with ONE_CELL:
            kernel()[1].execute_interactive(self.body().decode(), output_hook=outputs.append)
        printed = "".join(each["content"]["text"] for each in outputs if each["msg_type"] == "stream")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(printed).encode())

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"]))


if __name__ == "__main__":
    socketserver.ThreadingTCPServer.allow_reuse_address = True
    socketserver.ThreadingTCPServer(("", 8888), Handler).serve_forever()
