"""Shows messages, replies and questions as text for people."""

from __future__ import annotations

import json

from fleet.display.render_workers import activity, question
from fleet.display.text import Renderer, clock, listing
from fleet.wire import Json


def _reply(document: Json) -> str:
    if "output" in document:
        return json.dumps(document["output"], ensure_ascii=False)
    return document.get("reply") or ""


def _sent(document: Json) -> str:
    recipient = document["worker"]["id"] if "worker" in document else "your manager"
    return f"{recipient} already has this as its task" if document["duplicate"] else f"message accepted for {recipient}"


def _broadcast(document: Json) -> str:
    sent = f"message accepted for {', '.join(document['sent'])}" if document["sent"] else "sent to nobody"
    return "\n".join([sent, *(each["reason"] for each in document["skipped"])])


def _waited(document: Json) -> str:
    workers = document["workers"]
    if len(workers) == 1 and workers[0]["reply"] and not workers[0]["question"]:
        return _reply(workers[0])
    blocks = []
    for worker in workers:
        # A question is the worker's activity, and has a block of its own below.
        news = worker["reply"] or ("" if worker["question"] else activity(worker))
        blocks.append(f"{worker['id']}: {worker['state']}\n{news}".rstrip())
    blocks += [question(worker["id"], worker["question"]) for worker in workers if worker["question"]]
    return "\n\n".join(blocks) or "none of your workers is busy or has an unread reply"


def _interrupted(document: Json) -> str:
    worker_id = document["worker"]["id"]
    return f"interrupted {worker_id}" if document["interrupted"] else f"{worker_id} had no turn to interrupt"


def _inbox(document: Json) -> str:
    return "\n\n".join(map(_inbox_item, document["messages"])) or "nothing new"


def _inbox_item(item: Json) -> str:
    return f"{item['kind']} from {item['from']} at {clock(item['at'])} (id {item['id']}):\n{item['text'].rstrip()}"


def _team(document: Json) -> str:
    heading = f"You are {document['self']}."
    if document["manager"]:
        heading += f" Your manager is {document['manager']}."
    member_table = listing("team", "id", "state", "role", "harness", "statusLine", if_empty="Your team has no workers.")
    return f"{heading}\n\n{member_table(document)}"


def _open_choices(document: Json) -> str:
    return "\n\n".join(question(each["worker"], each) for each in document["questions"]) or "no open questions"


RENDERERS: dict[str, Renderer] = {
    "run": _reply,
    "send": _sent,
    "ask": _reply,
    "broadcast": _broadcast,
    "wait": _waited,
    "interrupt": _interrupted,
    "inbox": _inbox,
    "inbox read": lambda document: document["text"],
    "greeting": lambda document: document["text"],
    "intercom send": _sent,
    "intercom ask": _reply,
    "intercom reply": lambda document: f"answered {document['to']}",
    "intercom team": _team,
    "intercom list": lambda document: "\n".join(document["targets"]),
    "intercom status": lambda document: document["status"],
    "choices present": lambda document: document["choice"],
    "choices list": _open_choices,
    "choices answer": lambda document: f"answered {document['to']}: {document['choice']}",
}
