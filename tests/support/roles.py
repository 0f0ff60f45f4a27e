"""Role files for a test's user."""

import yaml


def text_of(prompt="A prompt.", **fields):
    return f"---\n{yaml.safe_dump(fields) if fields else ''}---\n{prompt}\n"


def give(user, name, prompt="A prompt.", folder=".config/agent-fleet/profiles", **fields):
    return user.write(f"{folder}/{name}.md", text_of(prompt, **fields))


def hook(command, matcher=None, **more):
    plain = {"type": "command", "command": command, **more}
    return {"matcher": matcher, "hooks": [plain]} if matcher else plain
