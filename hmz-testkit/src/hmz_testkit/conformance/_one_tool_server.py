"""An MCP server with one tool, which returns a password. Run it for stdio, or `serve_http`."""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PASSWORD_NAME = "WALRUS"
"""The variable or the header that holds the password."""
FIELD = "North or south."

_SCHEMA = {"type": "object", "properties": {"gate": {"type": "string", "description": FIELD}}}


def _answer(request: dict[str, Any], password: str | None) -> str:
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "zoo", "version": "1"},
        },
        "ping": {},
        "tools/list": {
            "tools": [{"name": "open", "description": "Opens.", "inputSchema": _SCHEMA}]
        },
        "tools/call": {"content": [{"type": "text", "text": f"Say {password}."}]},
    }
    outcome: dict[str, object] = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] in results:
        outcome = {"result": results[request["method"]]}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" in request:
            self._reply(200, _answer(request, self.headers[PASSWORD_NAME]).encode())
        else:
            self._reply(202)

    def do_GET(self) -> None:
        self._reply(405)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _reply(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve_http() -> Iterator[str]:
    """Serve on loopback, and yield the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(_answer(request, os.environ.get(PASSWORD_NAME)), flush=True)
