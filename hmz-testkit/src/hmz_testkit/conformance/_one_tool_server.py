"""An MCP server on stdio, for the suite to run. Its one tool returns the variable WALRUS_PASS."""

import json
import os
import sys

_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "zoo", "version": "1"},
    },
    "ping": {},
    "tools/list": {
        "tools": [
            {
                "name": "gate",
                "description": "Opens a gate.",
                "inputSchema": {"type": "object", "properties": {"which_gate": {"type": "string"}}},
            }
        ]
    },
    "tools/call": {"content": [{"type": "text", "text": f"Say {os.environ.get('WALRUS_PASS')}."}]},
}

if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            reply = {"jsonrpc": "2.0", "id": request["id"]}
            if request["method"] in _RESULTS:
                reply["result"] = _RESULTS[request["method"]]
            else:
                reply["error"] = {"code": -32601, "message": "no such method"}
            print(json.dumps(reply), flush=True)
