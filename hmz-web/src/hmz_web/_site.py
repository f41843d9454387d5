"""What all requests share: the SDK, the caches and the templates."""

from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from hmz.sdk import Hmz
from hmz_web._reading.run_list import RunList
from hmz_web._reading.spend import SpendReader
from hmz_web._templates import create_environment


class Site:
    def __init__(self, hmz: Hmz, token: str) -> None:
        self.hmz = hmz
        self.runs = RunList(hmz.runs)
        self.spend = SpendReader(hmz.runs)
        self._token = token
        self._templates = create_environment({"url": self.url, "token": token})

    @staticmethod
    def of(request: Request) -> "Site":
        site: Site = request.app.state.site
        return site

    def url(self, *path: str, **query: object) -> str:
        """Return the URL of a route, with the token. Empty values are left out of the query."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        segments = "/".join(quote(part, safe="", errors="replace") for part in path)
        return f"/{segments}?{urlencode(given | {'token': self._token}, errors='replace')}"

    def render(self, template: str, **values: Any) -> bytes:
        # A file name that is not UTF-8 is recorded with lone surrogates.
        return self._templates.get_template(template).render(values).encode(errors="replace")

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        return HTMLResponse(self.render(template, **values), status)
