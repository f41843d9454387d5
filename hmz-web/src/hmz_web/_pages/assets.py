"""The style sheet, the script and the icon."""

from functools import cache
from importlib.resources import files

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

_ASSETS = {
    "app.css": ("css", "text/css"),
    "app.js": ("js", "text/javascript"),
    "icon.svg": ("icon", "image/svg+xml"),
}


async def asset(request: Request) -> Response:
    if request.path_params["name"] not in _ASSETS:
        raise HTTPException(404)
    folder, media_type = _ASSETS[request.path_params["name"]]
    return Response(_joined(folder), media_type=media_type)


@cache
def _joined(folder: str) -> bytes:
    """Join a folder's files in the order of their names. An import could not carry the token."""
    parts = sorted((files("hmz_web") / "static" / folder).iterdir(), key=lambda part: part.name)
    return b"\n".join(part.read_bytes() for part in parts if part.name[0] != ".")
