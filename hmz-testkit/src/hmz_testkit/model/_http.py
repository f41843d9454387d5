"""The HTTP server behind the scripted model."""

import json
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import urlsplit

from hmz_testkit.model._requests import ModelRequest

EVENT_STREAM = "text/event-stream"


@dataclass(frozen=True)
class Reply:
    """An HTTP response. `unsent` counts in Content-Length, but the connection closes before it."""

    body: str
    status: int = 200
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    unsent: str = ""

    @classmethod
    def json(cls, body: object, status: int = 200, headers: dict[str, str] | None = None) -> Self:
        """Return a reply whose body is `body` as JSON."""
        return cls(json.dumps(body), status, headers=headers or {})


class LoopbackServer(ThreadingTCPServer):
    """Serves on a free loopback port, in threads, from its creation until `close`."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        # A short poll interval, because `shutdown` waits for the next poll.
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # An interrupted turn disconnects.
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    """Reads whole requests and sends `Reply` objects, without logging them."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def read_body(self) -> bytes:
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:
            raise ConnectionAbortedError
        return data

    def model_request(self, body: bytes) -> ModelRequest:
        headers = {name.lower(): value for name, value in self.headers.items()}
        return ModelRequest(urlsplit(self.path).path, json.loads(body or "{}"), headers)

    def send_reply(self, reply: Reply) -> None:
        data = reply.body.encode()
        self.send_response(reply.status)
        self.send_header("content-type", reply.content_type)
        self.send_header("content-length", str(len(data) + len(reply.unsent.encode())))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
        if reply.unsent:
            self.close_connection = True


class Server(LoopbackServer):
    def __init__(self, answer: Callable[[ModelRequest], Reply]) -> None:
        self.answer = answer
        super().__init__(_ModelHandler)


class _ModelHandler(Handler):
    server: Server

    def do_GET(self) -> None:
        self.send_reply(Reply.json({"object": "list", "data": [], "models": []}))

    def do_POST(self) -> None:
        # Kimi uploads an image if it can, and otherwise sends it inline.
        if self.headers.get_content_maintype() == "multipart":
            self.read_body()
            self.send_reply(Reply.json({"error": {"message": "no uploads"}}, 404))
            return
        self.send_reply(self.server.answer(self.model_request(self.read_body())))
