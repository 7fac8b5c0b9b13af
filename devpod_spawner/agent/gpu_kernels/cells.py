"""The requests that a relay has taken and not yet seen answered, and what their cells show meanwhile."""

import uuid

from devpod_spawner.agent.gpu_kernels.notebook import Notebook
from devpod_spawner.agent.gpu_kernels.protocol import Frontend, Json, Message


class Cells:
    """`held` wait for a real kernel, and `sent` are with one."""

    def __init__(self, frontend: Frontend, notebook: Notebook) -> None:
        self._frontend, self._notebook = frontend, notebook
        self.held: list[Message] = []
        self.sent: dict[str, Message] = {}
        self.last: Message | None = None
        self._display: str | None = None
        self._shown = ""

    def running(self) -> list[Message]:
        return [each for each in self.sent.values() if each.is_cell]

    def current(self) -> Message | None:
        return next(iter(self.running() + self.held), None)

    def hold(self, cell: Message) -> None:
        if not self.current():
            self._frontend.set_status("busy", cell)
        self.held.append(cell)

    def show(self, text: str) -> None:
        """Show a line under the first waiting cell, in place of the last."""
        if self.held and text != self._shown:
            kind = "update_display_data" if self._display else "display_data"
            self._display, self._shown = self._display or uuid.uuid4().hex, text
            content = {
                "data": {"text/plain": text},
                "metadata": {},
                "transient": {"display_id": self._display},
            }
            self._frontend.publish(kind, content, self.held[0])

    def take_held(self) -> list[Message]:
        if self._display:
            self._frontend.publish("clear_output", {"wait": False}, self.held[0])
        held, self.held, self._display, self._shown = self.held, [], None, ""
        return held

    def note_reply(self, reply: Message) -> Message | None:
        request = self.sent.pop(reply.parent.get("msg_id", ""), None)
        if request and request.is_cell and reply.content.get("status") != "aborted":
            count = reply.content.get("execution_count") or len(self._notebook.cells) + 1
            self._notebook.note_cell(count, request.content["code"])
        return request

    def fail(self, cells: list[Message], content: Json) -> None:
        """Give the first of these cells an error, and run none of the rest."""
        for number, cell in enumerate(cells):
            reply = {"status": "aborted"} if number else content
            self._frontend.answer(cell, reply | {"execution_count": None})
