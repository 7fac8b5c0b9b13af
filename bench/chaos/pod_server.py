"""Runs in each dev pod in place of Jupyter, and stores what is PUT to it."""

import os
import socketserver
from http.server import BaseHTTPRequestHandler


class Handler(BaseHTTPRequestHandler):
    """Answers every GET, and stores each PUT as a file."""

    def do_GET(self) -> None:
        self.send_response(204)
        self.end_headers()

    def do_PUT(self) -> None:
        folder = os.path.expanduser("~/chaos")
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, os.path.basename(self.path)), "wb") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()


if __name__ == "__main__":
    socketserver.ThreadingTCPServer.allow_reuse_address = True
    socketserver.ThreadingTCPServer(("", 8888), Handler).serve_forever()
