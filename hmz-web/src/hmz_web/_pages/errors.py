"""The response to a request that failed."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from hmz.flows import FlowException
from hmz_web._site import Site


def error_response(request: Request, error: Exception) -> Response:
    """Return a page for a browser's navigation, and the bare message for the page's script."""
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, FlowException):
        status, message = 400, str(error)
    else:
        status, message = 500, "hmz web met an error. Its terminal has the details."
    if status == 204:
        return Response(status_code=status)
    if "text/html" in request.headers.get("accept", ""):
        return Site.of(request).page("error.html", status, code=status, message=message)
    return PlainTextResponse(message.encode(errors="replace"), status)
