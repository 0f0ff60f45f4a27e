"""Runs a command in the daemon. Every front end comes through here."""

from __future__ import annotations

import functools
import inspect
import json
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.alias_generators import to_camel

from fleet.commands.call import Call
from fleet.commands.registry import argument_annotations, function_of, result_json
from fleet.commands.screening import remove_secrets
from fleet.errors import FleetError, unknown
from fleet.manifest import COMMANDS, public_commands
from fleet.manifest.arguments import check_values
from fleet.manifest.model import REQUIRED, Command
from fleet.services.access import withhold_host_details
from fleet.services.container import Services
from fleet.services.request import RequestContext
from fleet.wire import Json

# A front end calls these commands when it has refused a worker's arguments, and shows only the hint in their result.
_REFUSAL_COMMANDS = {command.on_refusal for command in COMMANDS.values() if command.on_refusal}


def find_command(name: str) -> Command:
    """Return a command that the daemon serves, or raise an error that names the near matches."""
    command = COMMANDS.get(name)
    if command is None or command.where == "here":
        raise unknown("command", name[:80], (each.name for each in public_commands().values() if each.where != "here"))
    return command


async def execute(services: Services, request: RequestContext, command: Command, arguments: Json) -> Json | None:
    """Check a request, run its command, and return the result as JSON. A command that only streams returns None."""
    await services.requests.prepare(request, command)
    json.dumps(arguments, ensure_ascii=False).encode()  # JSON can hold text that no database or terminal can.
    check_values(command, arguments)
    if arguments:
        arguments = remove_secrets(services.requests, request, command=command, arguments=arguments)
    validated = _arguments_model(command.name).model_validate(arguments)
    request = await services.requests.within_token_limits(request, command, validated.model_dump(by_alias=True))
    try:
        result = result_json(await call_function(services, request, command, dict(validated)))
    except FleetError as error:
        withhold_host_details(request.principal, error)
        error.details |= services.requests.footer(request).to_json()
        raise
    if result is None or command.name in _REFUSAL_COMMANDS:
        return result  # Nobody would see a footer, and a worker's notice is given only once.
    return result | services.requests.footer(request).to_json()


async def call_function(services: Services, request: RequestContext, command: Command, arguments: Json) -> Any:
    """Call a command's function. A command that can also run without the daemon gets a `CallerContext` instead."""
    function = functools.partial(function_of(command), **arguments)
    if command.where == "either":
        return await services.local_commands.run(request, function)
    outcome = function(Call(request, services))
    return await outcome if inspect.isawaitable(outcome) else outcome


@functools.cache
def _arguments_model(name: str) -> type[BaseModel]:
    command = COMMANDS[name]
    annotations = argument_annotations(function_of(command))
    fields: dict[str, Any] = {
        parameter.name: (annotations[parameter.name], ... if parameter.default is REQUIRED else parameter.default)
        for parameter in command.parameters
    }
    config = ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False)
    return create_model(name, __config__=config, **fields)
