"""A web app to share, as `python3 small_app.py PORT`: a page, a WebSocket, a stream, and an echo of requests."""

import asyncio
import hashlib
import sys

from tornado import web, websocket

PAGE = """<!doctype html><html lang="en"><title>Shouter</title><h1>Shouter on port %d</h1>
<input aria-label="Words" onchange="socket.send(this.value)"> <output></output> <p id="state">connecting</p>
<script>
const socket = new WebSocket(new URL("socket", location.href.replace("http", "ws")));
socket.onopen = () => (state.textContent = "open");
socket.onclose = () => (state.textContent = "closed");
socket.onmessage = ({ data }) => (document.querySelector("output").value = data);
</script>"""


class Page(web.RequestHandler):
    def get(self):
        self.write(PAGE % PORT)


class Socket(websocket.WebSocketHandler):
    def on_message(self, message):
        self.write_message(message.upper())


class Stream(web.RequestHandler):
    async def get(self):
        self.write("first\n")
        await self.flush()
        await asyncio.Event().wait()


class Echo(web.RequestHandler):
    def get(self):
        request = self.request
        digest = hashlib.sha256(request.body).hexdigest()
        self.write({"port": PORT, "uri": request.uri, "headers": dict(request.headers), "sha256": digest})

    post = get


async def serve():
    moved = ("/moved", web.RedirectHandler, {"url": "/there"})
    routes = [("/", Page), ("/socket", Socket), ("/stream", Stream), moved, (".*", Echo)]
    web.Application(routes).listen(PORT, "127.0.0.1")
    await asyncio.Event().wait()


if __name__ == "__main__":
    PORT = int(sys.argv[1])
    asyncio.run(serve())
