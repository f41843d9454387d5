"""The program through which an agent reaches its flow. It runs on a bare Python 3.8 or later.

    tool_client.py SOCKET                  is an MCP server on stdio
    tool_client.py SOCKET NAME [WORD...]   is the program NAME, one of the role's `_clis`

It first sends one line of JSON, with the session's key and those words.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import threading

# Codex hides a variable from commands if its name has KEY, SECRET or TOKEN in it.
KEY_VARIABLE = "HMZ_TOOLBOX"
_CHUNK_BYTES = 65536


def main(path: str, argv: list[str]) -> int:
    name = argv[0] if argv else "hmz"
    with socket.socket(socket.AF_UNIX) as flow:
        try:
            flow.connect(path)
            greeting = {"key": os.environ.get(KEY_VARIABLE, ""), "argv": argv}
            flow.sendall(json.dumps(greeting).encode() + b"\n")
            return _print_result(flow) if argv else _relay(flow)
        except (OSError, ValueError) as error:
            print(f"{name}: cannot reach the flow: {error}", file=sys.stderr)
            return 1


def _print_result(flow: socket.socket) -> int:
    status, stdout, stderr = json.loads(flow.makefile("rb").readline())
    sys.stdout.buffer.write(stdout.encode())
    sys.stderr.buffer.write(stderr.encode())
    return int(status)


def _relay(flow: socket.socket) -> int:
    def send_input() -> None:
        try:
            while data := os.read(0, _CHUNK_BYTES):
                flow.sendall(data)
        finally:
            os._exit(0)

    threading.Thread(target=send_input, daemon=True).start()
    while data := flow.recv(_CHUNK_BYTES):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
