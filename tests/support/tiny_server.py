#!/usr/bin/python3
"""An MCP server with two tools, which answer with its argument and its variable FLAVOUR."""

import json
import os
import sys

TOOLS = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in ("taste", "spoil")]

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": (request.get("params") or {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tiny", "version": "1"},
        },
        "tools/list": {"tools": TOOLS},
        "tools/call": {"content": [{"type": "text", "text": f"{sys.argv[1]} {os.environ.get('FLAVOUR')}"}]},
    }
    if "id" in request:
        known = request["method"] in results
        answer = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
