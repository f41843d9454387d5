"""An ACP agent with no model. Its argument is JSON: for each method, the replies to give in turn.

A reply may have `updates` to send first. Requests are appended to `requests.jsonl` in HOME/stub.
"""

import json
import sys
from pathlib import Path

DEFAULTS = {
    "initialize": [{"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}],
    "session/new": [{"result": {"sessionId": "s"}}],
}
UNKNOWN = [{"error": {"code": -32601, "message": "Method not found"}}]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main():
    replies = DEFAULTS | json.loads(sys.argv[1])
    for line in sys.stdin:
        with (Path.home() / "stub/requests.jsonl").open("a") as log:
            log.write(line)
        request = json.loads(line)
        left = replies.get(request["method"], UNKNOWN)
        reply = dict(left.pop(0) if len(left) > 1 else left[0])
        for update in reply.pop("updates", ()):
            send(method="session/update", params={"sessionId": "s", "update": update})
        if "id" in request:
            send(id=request["id"], **reply)


if __name__ == "__main__":
    main()
