"""Reading what a request asks for."""

from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request

from hmz.flows import InputError
from hmz.plugins import limits
from hmz.sdk import RunSummary
from hmz_web._reading.run_state import RunState, read_state, version_of
from hmz_web._site import Site

_VERSION_HEADER = "x-hmz-version"


def run_of(request: Request) -> RunSummary:
    try:
        return Site.of(request).hmz.runs.get(request.path_params["run"])
    except InputError as error:
        raise HTTPException(404, str(error)) from None


def state_of(request: Request) -> RunState:
    """Return the state of the run in the path, or answer 204 to a page that already shows it."""
    history, run = Site.of(request).hmz.runs, run_of(request)
    if request.headers.get(_VERSION_HEADER) == version_of(history, run):
        raise HTTPException(204)
    return read_state(history, run)


def is_poll(request: Request) -> bool:
    """Return True if an open page is asking for its own live parts."""
    return _VERSION_HEADER in request.headers


def number(text: str | None) -> int | None:
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise HTTPException(400, f"{text[:40]!r} is not a whole number")
    return int(text)


async def form_of(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.TASK_BYTES:
            raise HTTPException(413, f"a form may hold {limits.TASK_BYTES // limits.MIB} MiB")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
