"""A plain MCP client, which can do what a polite one won't."""

import itertools
import json
import subprocess

import jsonschema


class Session:
    def __init__(self, user, *words, manager="lead", prefix=()):
        named = [f"--manager={manager}"] if manager else []
        self.process = user.start(*(words or ("mcp", "stdio")), *named, prefix=prefix, stdin=subprocess.PIPE)
        self._ids, self._answers, self.notifications = itertools.count(1), {}, []
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.result(self.request("initialize", hello))
        self.notify("notifications/initialized")
        self.tools = {tool["name"]: tool for tool in self.result(self.request("tools/list", {}))["tools"]}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert b"Traceback" not in self.process.communicate(timeout=60)[1]

    def notify(self, method, **fields):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, **fields}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, params):
        self.notify(method, id=(number := next(self._ids)), params=params)
        return number

    def begin(self, tool, **arguments):
        return self.request("tools/call", {"name": tool, "arguments": arguments, "_meta": {"progressToken": tool}})

    def read(self):
        message = json.loads(self.process.stdout.readline())
        if "id" in message:
            self._answers[message["id"]] = message
        else:
            self.notifications.append(message)

    def result(self, number):
        while number not in self._answers:
            self.read()
        return self._answers.pop(number)["result"]

    def text(self, tool, **arguments):
        """What a model reads of a tool's result under --brief."""
        result = self.result(self.begin(f"agent_fleet_{tool}", **arguments))
        [content] = result["content"]
        assert "structuredContent" not in result and result["isError"] == ("error" in json.loads(content["text"]))
        return content["text"]

    def call(self, tool, **arguments):
        """What the tool gave, whether it failed or not."""
        tool = tool if tool in self.tools else f"agent_fleet_{tool}"
        result = self.result(self.begin(tool, **arguments))
        document = result["structuredContent"]
        assert json.loads(result["content"][0]["text"]) == document and result["isError"] == ("error" in document)
        jsonschema.validate(document, self.tools.get(tool, {}).get("outputSchema", {}))
        return document
