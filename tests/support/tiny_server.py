#!/usr/bin/python3
"""An MCP server with two tools, which answer with its argument and its variable FLAVOUR."""

import json
import os
import sys

TOOLS = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in ("taste", "spoil")]


def answer(request, text):
    results = {
        "initialize": {
            "protocolVersion": (request.get("params") or {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tiny", "version": "1"},
        },
        "tools/list": {"tools": TOOLS},
        "tools/call": {"content": [{"type": "text", "text": text}]},
    }
    known = request["method"] in results
    outcome = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "unknown"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome})


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(answer(message, f"{sys.argv[1]} {os.environ.get('FLAVOUR')}"), flush=True)
