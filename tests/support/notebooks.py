"""Running cells in a kernel through jupyter_client, as an editor does."""

from dataclasses import dataclass, field

TIMEOUT = 120


@dataclass
class Cell:
    id: str
    messages: list = field(default_factory=list)
    reply: dict = field(default_factory=dict)

    def of(self, *kinds):
        return [each["content"] for each in self.messages if each["msg_type"] in kinds]

    def stream(self, name):
        return "".join(each["text"] for each in self.of("stream") if each["name"] == name).strip()

    @property
    def printed(self):
        assert self.reply["status"] == "ok", self.reply
        return self.stream("stdout")

    @property
    def shown(self):
        return "\n".join(
            each["data"]["text/plain"] for each in self.of("display_data", "update_display_data")
        )


class Notebook:
    def __init__(self, manager):
        self.manager, self.client, self._cells = manager, manager.client(), {}
        self.client.start_channels()
        self.client.wait_for_ready(TIMEOUT)

    def follow(self, id):
        return self._cells.setdefault(id, Cell(id))

    def start(self, code, **options):
        return self.follow(self.client.execute(code, **options))

    def until(self, condition):
        while not condition():
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            self.follow(message["parent_header"].get("msg_id")).messages.append(message)

    def finish(self, cell):
        self.until(lambda: {"execution_state": "idle"} in cell.of("status"))
        while not cell.reply:
            reply = self.client.get_shell_msg(timeout=TIMEOUT)
            self.follow(reply["parent_header"]["msg_id"]).reply = reply["content"]
        return cell

    def run(self, code, **options):
        return self.finish(self.start(code, **options))

    def run_until_it_prints(self, code):
        cell = self.start(code)
        self.until(lambda: cell.stream("stdout"))
        return cell

    def ask(self, method, *arguments):
        return self.finish(self.follow(getattr(self.client, method)(*arguments))).reply

    def restart(self):
        self.manager.restart_kernel()
        self.client.wait_for_ready(TIMEOUT)
