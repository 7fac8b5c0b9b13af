"""Counting a person's saves, uploads and downloads in Jupyter as activity."""

import re

from tornado.web import OutputTransform

from .marks import mark

_UPLOAD = re.compile(rb'"format":\s*"base64"')


class RequestWatch(OutputTransform):
    """Marks a person's requests. It sees each piece of every answer, so a long download counts until its end."""

    base_url = "/"

    def __init__(self, request):
        self._request = request
        self._what = None

    def transform_first_chunk(self, status_code, headers, chunk, finishing):
        if status_code < 300:
            self._what = _activity(self._request, self._request.path.removeprefix(self.base_url))
        return status_code, headers, self.transform_chunk(chunk, finishing)

    def transform_chunk(self, chunk, finishing):
        if self._what:
            mark(self._what)
        return chunk


def _activity(request, path):
    if request.method in ("GET", "HEAD", "OPTIONS"):
        is_download = request.method == "GET" and path.startswith(("files/", "nbconvert/", "directories/"))
        return "transfer" if is_download else None
    if not path.startswith("api/contents"):
        return None
    if request.method == "PUT" and _UPLOAD.search(request.body):
        return "transfer"
    # A browser's PUT may be an autosave. When a person saves, a POST for a checkpoint follows it.
    return None if request.method == "PUT" and "Origin" in request.headers else "save"


def load(server):
    RequestWatch.base_url = server.base_url
    server.web_app.add_transform(RequestWatch)
