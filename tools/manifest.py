"""Generates fleet/manifest/generated.py from the functions that define the commands."""

import importlib
import inspect
import pkgutil
import types
import typing

import fleet.commands
from fleet.commands.registry import DEFINITIONS, argument_annotations
from fleet.manifest.model import JSON_TYPES, Command

PATH = "fleet/manifest/generated.py"
# These commands start a front end, so they are defined beside it.
FRONT_END_MODULES = ["fleet.acp_server.command", "fleet.mcp.commands", "fleet.tui.command", "fleet.web.commands"]
# The order of the help and of the reference, by each command's first word. Any other word comes last.
ORDER = """
    spawn run send ask broadcast wait interrupt list status logs top web shell open stop shutdown uninstall inbox adopt
    intercom choices renew hibernate history forget prune cleanup usage events diff reintegrate complete pipeline task
    file link scratch schedule boss role memory skill route profiles capabilities permissions models variants config
    mcp call setup doctor versions update completion
""".split()  # noqa: SIM905
RESERVED_FLAGS = ("help", "json", "manager", "stdin")
HEADER = '''"""Lists every command. `python -m tools.generate` writes this file, so do not edit it."""

# ruff: noqa: E501
# fmt: off
from fleet.manifest.model import REQUIRED, Arg, Command, Parameter

ALL_COMMANDS = (
'''


def source():
    """Return the text of the manifest."""
    modules = [each.name for each in pkgutil.walk_packages(fleet.commands.__path__, "fleet.commands.")]
    for module in [*modules, *FRONT_END_MODULES]:
        importlib.import_module(module)
    return HEADER + "".join(_command(name) for name in sorted(DEFINITIONS, key=_position)) + ")\n"


def _position(name):
    first_word, function = name.split()[0], DEFINITIONS[name].function
    rank = ORDER.index(first_word) if first_word in ORDER else len(ORDER)
    return rank, first_word, name != first_word, function.__module__, function.__code__.co_firstlineno


def _command(name):
    function, traits = DEFINITIONS[name]
    first_word = name.split()[0]
    has_family = any(other.startswith(f"{first_word} ") for other in DEFINITIONS)
    traits = {key: f"{each.__module__}:{each.__name__}" if callable(each) else each for key, each in traits.items()}
    head = [repr(name), repr(first_word if has_family else "workers"), repr(function.__module__)]
    head += _changed(traits, Command._field_defaults)
    lines = [
        f"    Command({', '.join(head)},",
        f"        description={inspect.cleandoc(function.__doc__)!r},",
        f"        result={_result_types(function)!r},",
        "        parameters=(",
        *(f"            {parameter}," for parameter in _parameters(function)),
        "        )),",
    ]
    return "\n".join(lines) + "\n"


def _parameters(function):
    signature = inspect.signature(function).parameters
    annotations = argument_annotations(function)
    for name in list(signature)[1:]:
        if name != "options" and typing.get_origin(annotations.get(name)) is not typing.Annotated:
            raise TypeError(f"{function.__name__}: annotate {name} as Annotated[TYPE, Arg(...)]")
    for name, annotation in annotations.items():
        hint, arg = typing.get_args(annotation)[:2]
        kind = typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
        kind = typing.get_origin(kind) or kind
        declared = signature.get(name)
        if declared is None:  # It is a key of `**options`.
            default = "False" if kind is bool else "None"
        else:
            default = "REQUIRED" if declared.default is declared.empty else repr(declared.default)
        if name in RESERVED_FLAGS:
            raise TypeError(f"{function.__name__}: the command line has its own --{name}")
        if kind is bool and default == "True":
            raise TypeError(f"{function.__name__}: a flag cannot be turned off, so {name} must default to False")
        is_positional = declared is not None and declared.kind is declared.POSITIONAL_OR_KEYWORD
        described = ", ".join([repr(arg.help), *_changed(arg._asdict(), arg._field_defaults)])
        yield f"Parameter({name!r}, {kind.__name__}, {default}, {is_positional}, Arg({described}))"


def _changed(values, defaults):
    return [f"{key}={values[key]!r}" for key, default in defaults.items() if values[key] != default]


def _result_types(function):
    """Return the JSON type of each key of a command's result model."""
    model = eval(function.__annotations__["return"], function.__globals__)
    if isinstance(model, types.UnionType):  # A command that can stream has no result when it does.
        model = typing.get_args(model)[0]
    if typing.is_typeddict(model):  # A command that must start without pydantic returns one of these.
        return {key: JSON_TYPES[typing.get_origin(kind) or kind] for key, kind in typing.get_type_hints(model).items()}
    if not hasattr(model, "model_json_schema"):
        return {}
    schema = model.model_json_schema(mode="serialization")
    return {key: _json_type(node, schema) for key, node in schema.get("properties", {}).items()}


def _json_type(node, schema):
    if "$ref" in node:
        return _json_type(schema["$defs"][node["$ref"].rpartition("/")[2]], schema)
    if "anyOf" not in node:
        return node.get("type", ["string", "number", "boolean", "array", "object", "null"])
    kinds = list(dict.fromkeys(_json_type(each, schema) for each in node["anyOf"]))
    return kinds if len(kinds) > 1 else kinds[0]


if __name__ == "__main__":
    text = source()
    with open(PATH, "w") as file:
        file.write(text)
