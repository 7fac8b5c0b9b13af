"""Answering 503 on every route and page while a database is away, JupyterHub's own too.

The hub takes a caller whom it cannot look up for one who is signed out, and answers any later failure with 500. It
has no hook for either, so each of its router's handlers gets a mixin.
"""

from functools import cache
from typing import Any

from jupyterhub.apihandlers.base import APIHandler
from jupyterhub.handlers.base import BaseHandler
from jupyterhub.utils import maybe_future
from sqlalchemy.exc import SQLAlchemyError
from tornado.web import Application

from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.upstream.gate import answer_to
from devpod_spawner.store.database import outage_behind, unavailable


def answer_outages_with_503(application: Application) -> None:
    for rule in application.wildcard_router.rules:
        if isinstance(rule.target, type) and issubclass(rule.target, BaseHandler):
            rule.target = _with_mixin(rule.target)


@cache
def _with_mixin(handler: type) -> type:
    """It passes for `handler` in the hub's metrics."""
    return type(handler.__name__, (_OutageMixin, handler), {"__module__": handler.__module__})


class _OutageMixin(BaseHandler):
    _outage: BaseException | None = None

    async def get_current_user(self) -> Any:
        try:
            return await maybe_future(super().get_current_user())
        except Exception as error:
            if not self._meets_outage(error):
                raise
            return None

    async def prepare(self) -> None:
        await maybe_future(super().prepare())
        if self._outage:
            raise RefusalError(unavailable())

    def check_xsrf_cookie(self) -> None:
        # It would replace their cookie with a stranger's, and their open pages would fail after the outage too.
        if not self._outage:
            super().check_xsrf_cookie()

    def _meets_outage(self, error: BaseException | None) -> bool:
        if not self._outage:
            self._outage = outage_behind(error)
            if isinstance(self._outage, SQLAlchemyError):  # ours logs its own
                cause = getattr(self._outage, "orig", type(self._outage).__name__)
                self.log.error("The hub's database failed: %s", cause)
                self.db.rollback()
                self._jupyterhub_user = None  # or the log's line would ask the database for their name
        return self._outage is not None

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not self._meets_outage(value):
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        if not self._outage:
            super().write_error(status_code, **kwargs)
            return
        status, headers, body = answer_to(refusal := unavailable())
        # The hub's error page would set the cookies of someone who is signed out.
        if not isinstance(self, APIHandler):
            headers["Content-Type"], body = "text/plain; charset=utf-8", refusal.message.encode()
        self.set_status(status)
        for name, value in headers.items():
            self.set_header(name, value)
        self.write(body)
