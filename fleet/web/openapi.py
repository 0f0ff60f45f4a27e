"""Chooses the commands that the HTTP API serves, and describes them in OpenAPI from the same manifest."""

from __future__ import annotations

from fleet import __version__
from fleet.manifest import public_commands
from fleet.manifest.model import Command
from fleet.mcp.schemas import command_tool
from fleet.wire import Json

# No agent may answer a question that is meant for a person, but a token stands for a person.
_ALSO_SERVED = ("choices answer",)


def _is_served(command: Command) -> bool:
    """Return whether a command has a route. One that runs outside the daemon may only read, so no route sets config."""
    is_for_agents = command.served in ("default", "all") or command.name in _ALSO_SERVED
    return is_for_agents and (command.where == "daemon" or command.reads)


# Each served command is here under its path, and under a second path if it has another name on the command line.
SERVED = {
    name.replace(" ", "/"): command
    for command in public_commands().values()
    if _is_served(command)
    for name in (command.cli_name, command.name)
}

_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": {"type": "string"}, "message": {"type": "string"}, "hint": {"type": "string"}},
        }
    },
}
_FAILURE = {"$ref": "#/components/responses/Failure"}
_EVENT_STREAM: Json = {
    "operationId": "follow_events",
    "summary": "Stream the fleet's events as server-sent events. Each has its number as its id.",
    "parameters": [
        {"name": name, "in": place, "description": "Go on after the event with this number.", "schema": schema}
        for name, place in (("since", "query"), ("Last-Event-ID", "header"))
        for schema in [{"type": "integer", "minimum": 0}]
    ],
    "responses": {
        "200": {"description": "The stream.", "content": {"text/event-stream": {"schema": {"type": "string"}}}},
        "default": _FAILURE,
    },
}
_WORKER_STREAM = _EVENT_STREAM | {
    "operationId": "follow_worker",
    "summary": "Stream one worker's transcript as server-sent events, until the worker is idle or has ended.",
    "parameters": [
        {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}},
        {"name": "until", "in": "query", "schema": {"enum": ["idle", "ended"], "default": "idle"}},
        *_EVENT_STREAM["parameters"],
    ],
}


def description() -> Json:
    """Return the OpenAPI document."""
    paths: Json = {f"/api/v1/{path}": {"post": _operation(path, command)} for path, command in SERVED.items()}
    paths["/api/v1/events"]["get"] = _EVENT_STREAM
    paths["/api/v1/workers/{id}/events"] = {"get": _WORKER_STREAM}
    project = {
        "name": "project",
        "in": "query",
        "description": "Run the command in this folder. The default is the folder in which the server was started.",
        "schema": {"type": "string"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "agent-fleet", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "parameters": {"project": project},
            "responses": {"Failure": {"description": "The command has failed.", "content": _as_json(_ERROR)}},
        },
    }


def _operation(path: str, command: Command) -> Json:
    tool = command_tool(command)
    return {
        "operationId": path.replace("/", "_"),
        "summary": command.summary,
        "description": command.description,
        "tags": [command.family],
        "parameters": [{"$ref": "#/components/parameters/project"}],
        "requestBody": {"required": "required" in tool["inputSchema"], "content": _as_json(tool["inputSchema"])},
        "responses": {
            "200": {"description": "The command's result.", "content": _as_json(tool["outputSchema"])},
            "default": _FAILURE,
        },
    }


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
