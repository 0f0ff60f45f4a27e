#!/usr/bin/python3 -IS
"""A tiny ACP agent with no model, for tests of scale and of faults. The last line of a prompt says what to do.

shell COMMAND   ask permission, run it, and reply with its output
error CODE      fail with this JSON-RPC error
stop REASON     end the turn with this stop reason
hang            run until cancelled
deaf            start a command, and ignore a cancel
crash           exit
limited         note the time in `tries`; while the file `limited` exists, fail with a usage limit
recall          reply with the session's settings and earlier prompts, as JSON
stage           from then on, run the script stages/NAME, if the worker's id ends in -NAME; ~/prompt has the prompt
anything else   reply with that line
"""

import json
import os
import sys

SETTINGS = {"model": ["small", "large"], "thought_level": ["low", "high"]}
session = {}


def write(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, **fields):
    write(method="session/update", params={"sessionId": session["id"], "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def saved(session_id):
    os.makedirs(folder := os.path.expanduser("~/.tiny"), exist_ok=True)
    return f"{folder}/{session_id}.json"


def opened():
    options = [{"id": name, "category": name, "currentValue": session[name]} for name in SETTINGS]
    return {"sessionId": session["id"], "configOptions": options}


def shell(command):
    import subprocess

    call = {"toolCallId": os.urandom(4).hex(), "kind": "execute", "rawInput": {"command": command}}
    say("Let me run that.")
    options = [{"optionId": f"option-{kind}", "kind": kind} for kind in ("reject_once", "allow_always", "allow_once")]
    write(id=1, method="session/request_permission", params={"toolCall": call, "options": options})
    if json.loads(input())["result"]["outcome"].get("optionId") != "option-allow_once":
        return "not allowed once"
    write(id=2, method="fs/read_text_file", params={})
    assert json.loads(input())["error"]["code"] == -32601
    output = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    update("tool_call_update", toolCallId=call["toolCallId"], status="completed", rawOutput=output)
    return output


def prompt(text):
    line = text.splitlines()[-1]
    is_asked_for_words = "need a commit message" in text
    if "stage" in "\n".join([*session["prompts"], text]).splitlines() and not is_asked_for_words:
        with open(os.path.expanduser("~/prompt"), "w") as file:
            file.write(text)
        line = "shell sh stages/${AGENT_FLEET_WORKER##*-} 2>&1"
    verb, _, rest = line.partition(" ")
    recalled = json.dumps(session)
    session["prompts"].append(text)
    with open(saved("draft"), "w") as file:
        json.dump(session, file)
    os.replace(file.name, saved(session["id"]))
    if verb == "error":
        raise LookupError(int(rest), "as asked")
    if verb == "limited":
        os.system("date +%s.%N >>tries")
        if os.path.exists("limited"):
            raise LookupError(429, "rate limit: try again in 3s")
    if verb == "crash":
        sys.exit("crashed as asked")
    if verb == "hang":
        input()
        return {"stopReason": "cancelled"}
    if verb == "answer":
        say(rest.partition("{")[0].strip())
        return json.loads(rest[rest.index("{") :])
    if verb == "deaf":
        os.system("echo $$ >deaf.tmp; mv deaf.tmp deaf.pid; exec sleep 600")
    say(shell(rest) if verb == "shell" else recalled if verb == "recall" else line)
    return {"stopReason": rest if verb == "stop" else "end_turn", "usage": {"inputTokens": 3, "outputTokens": 1}}


def answer(method, params):
    if method == "initialize":
        return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
    if method == "session/new":
        session.update(id=os.urandom(8).hex(), prompts=[], **{name: values[0] for name, values in SETTINGS.items()})
        return opened()
    if method == "session/load" and os.path.exists(saved(params["sessionId"])):
        with open(saved(params["sessionId"])) as file:
            session.update(json.load(file))
        say("This is history, replayed.")
        return opened()
    if method == "session/set_config_option" and params["value"] in SETTINGS[params["configId"]]:
        session[params["configId"]] = params["value"]
        return opened()
    if method == "session/prompt":
        return prompt(params["prompt"][0]["text"])
    raise LookupError(-32602, f"cannot do {method} with {params}")


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        try:
            if "id" in request:
                write(id=request["id"], result=answer(request["method"], request["params"]))
        except LookupError as error:
            write(id=request["id"], error={"code": error.args[0], "message": error.args[1]})
