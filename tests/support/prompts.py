"""Measures a request to the model: the size of agent-fleet's tools in it, and what a provider's cache could reuse."""

import json

from tests.support.apis import Say, Shell


def our_tools(request):
    """Return the definitions of agent-fleet's tools in a request, as the harness sent them."""
    added = [tool for item in request.conversation if item.get("type") == "additional_tools" for tool in item["tools"]]
    tools = [*request.body.get("tools", []), *added]
    return [tool for tool in tools if "fleet" in tool.get("function", tool).get("name", "")]


def tool_chars(request):
    """Return how many characters the definitions of agent-fleet's tools take in a request, as compact JSON."""
    return sum(len(_compact(tool)) for tool in our_tools(request))


def prompt_parts(request):
    """Return the parts of a request's prompt in the order that a provider caches them, each as a name and JSON."""
    body = request.body
    parts = [
        (key, body[key]) for key in ("model", "prompt_cache_key", "tools", "system", "instructions") if key in body
    ]
    parts += [(f"message {number}", message) for number, message in enumerate(request.conversation)]
    return [(name, _compact(_as_cached(value))) for name, value in parts]


def first_change(earlier, later):
    """Describe the first place where a request does not begin with an earlier request's prompt, or return None."""
    before, after = prompt_parts(earlier), prompt_parts(later)
    if len(after) < len(before):
        return "the later request has fewer messages"
    for (name, old), (_, new) in zip(before, after, strict=False):
        if old != new:
            same = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0)
            around = slice(max(0, same - 60), same + 100)
            return f"{name}: {old[around]!r} became {new[around]!r}"
    return None


def requests_by_turn(user, worker, *flags):
    """Take a new worker through two turns, a wake and a resume, and return each turn's requests by its name."""
    model, turns = user.model, {}

    def turn(name, command):
        before = len(model.requests)
        assert user.ok("ask", worker, model.script(Shell(command), Say("done")))["reply"] == "done"
        turns[name] = model.requests[before:]

    user.ok("spawn", f"--id={worker}", "--worktree", *flags)
    # The commands change what a harness might put in its prompt: the files, the commits and the output of git status.
    turn("the first turn", "echo 1 >one; git add one; git commit -qm One; echo 2 >two")
    turn("the next turn", "mkdir folder; echo 3 >folder/three")
    user.ok("hibernate", worker, "--force")
    turn("a wake", "git add -A; git commit -qm More")
    user.ok("stop", worker)
    user.ok("spawn", f"--id={worker}", *flags)
    turn("a resume", "true")
    user.ok("stop", worker)
    return turns


def changes_by_turn(turns):
    """Return the changes to the start of the prompt in each turn, comparing each request with the request before it."""
    changes, previous = {}, None
    for name, requests in turns.items():
        changes[name] = []
        for request in requests:
            if previous and (change := first_change(previous, request)):
                changes[name].append(change)
            previous = request
    return changes


def _as_cached(value):
    """Remove the differences that Anthropic's cache ignores.

    The cache markers move to the newest message in each request, and a string means the same as one block of text.
    """
    if isinstance(value, list):
        return [_as_cached(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: _as_cached(item) for key, item in value.items() if key != "cache_control"}
    if "role" in kept and isinstance(kept.get("content"), str):
        kept["content"] = [{"type": "text", "text": kept["content"]}]
    return kept


def _compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
