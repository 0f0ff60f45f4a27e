"""Finds what a Python, JavaScript or TypeScript program does with paths and variables, without running it.

Each statement is simplified until the expressions that build a path have become one string. The call around that
string then tells the use.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping

from fleet.drivers.script_uses import UNKNOWN, ScriptUses, Use, lines_of_code

# A string is written between these marks, so that a pattern cannot take the code between two strings for one.
_STRING = "«([^«»]*)»"
_LITERAL = re.compile(r"""(?:\b[fFrRb]{1,2})?(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|`([^`]*)`)|\s(?:#|//).*""")
_OWNER = r"(?<![\w.])(?:require\(«[^«»]*»\)\.|\w+\.){0,2}"
_HOME = re.compile(rf"{_OWNER}(?:Path\.home|homedir)\(\)")
_OWN_FILE = re.compile(r"\b(?:__file__|__filename|import\.meta\.(?:url|filename))\b")
_OWN_FOLDER = re.compile(r"\b(?:__dirname|import\.meta\.dir(?:name)?)\b")
_WORKING_FOLDER = re.compile(rf"{_OWNER}(?:(?:cwd|getcwd)\(\)|ctx\.cwd)")
_VARIABLE = re.compile(
    rf"{_OWNER}(?:(?:getenv|environ\.get|env\.get)\( *«(\w+)» *(?:, *([^()]*))?\)"
    r"|(?:environ|env)\[«(\w+)»\]|env\.([A-Z_][A-Z\d_]*)\b!?)|«(\w+)» (?:not )?in (?:os\.)?environ"
)
_PARTS = r"((?:«[^«»]*»|[\w.]+)(?: *, *(?:«[^«»]*»|[\w.]+))*),? *"
_ASSIGNMENT = re.compile(r"(?:export )?(?:const |let |var )?([\w.]+)(?: *:[^=«]*)? *= *«([^«»]*)»[ ;,]*")
_NAME = re.compile(r"«[^«»]*»|(?<![\w.])((?:self\.|this\.)?[A-Za-z_]\w*)(?![\w(]| *(?::[^=«]*)?=[^=])")
_MAX_ROUNDS = 12
_MAX_STATEMENT = 4000


def _join(*parts: str) -> str:
    names = (part.strip("«»") if part.startswith("«") else UNKNOWN for part in parts)
    return f"«{os.path.join(*names)}»"


def _join_listed(listed: str) -> str:
    return _join(*re.findall(r"«[^«»]*»|[\w.]+", listed))


_Rule = tuple[str, Callable[[re.Match[str]], str]]
_RULES: list[_Rule] = [
    (rf"{_OWNER}(?:Path|join|resolve)\( *{_PARTS}\)", lambda found: _join_listed(found[1])),
    (
        rf"{_OWNER}(?:str|expanduser|abspath|realpath|normpath|fileURLToPath)\({_STRING}\)",
        lambda found: f"«{found[1]}»",
    ),
    (rf"{_STRING}\.(?:expanduser|resolve|absolute)\(\)", lambda found: f"«{found[1]}»"),
    (rf"(?<![\w»)\]])\({_STRING}\)", lambda found: f"«{found[1]}»"),
    (
        rf"{_STRING}\.parent\b|{_OWNER}dirname\({_STRING}\)",
        lambda found: f"«{os.path.dirname(found[1] or found[2] or '')}»",
    ),
    (rf"{_STRING}\.with_name\({_STRING}\)", lambda found: _join(f"«{os.path.dirname(found[1])}»", f"«{found[2]}»")),
    (rf"{_STRING}\.(?:joinpath|r?glob)\( *{_PARTS}\)", lambda found: _join_listed(f"«{found[1]}», {found[2]}")),
    (rf"{_STRING} */ *{_STRING}", lambda found: _join(f"«{found[1]}»", f"«{found[2]}»")),
    (rf"{_STRING} */ *\w+\b(?![.(])", lambda found: f"«{found[1]}/{UNKNOWN}»"),
    (rf"{_STRING} *\+ *{_STRING}", lambda found: f"«{found[1]}{found[2]}»"),
    (rf"{_STRING} *(?:\|\||\?\?|\bor\b) *{_STRING}", lambda found: f"«{found[1].strip(UNKNOWN) or found[2]}»"),
]
# Each use with the text that comes before its string, and the text that comes after. The first match counts.
_CONTEXTS = (
    (Use.WRITES, r"open(Sync)?\( *", r" *, *(mode=)?«[awx]"),
    (Use.WRITES, r"((append|write)File(Sync)?|createWriteStream|Bun\.write|FileHandler|connect)\( *|filename *= *", ""),
    (Use.WRITES, "", r"\.(write_\w+|touch)\(|\.open\((mode=)?«[awx]"),
    (Use.MAKES_FOLDER, r"(makedirs|mkdir(Sync)?)\( *", ""),
    (Use.MAKES_FOLDER, "", r"\.mkdir\("),
    (Use.READS, r"(open(Sync)?|readFile(Sync)?|Bun\.file|\.read|load_dotenv|require)\( *", ""),
    (Use.READS, "", r"\.(read_\w+|open)\("),
    (Use.RUNS, r"(run|call|check_\w+|Popen|(exec(File)?|spawn)(Sync)?|import)\( *\[? *", ""),
    (Use.PROBES, r"(exists(Sync)?|isfile)\( *", ""),
    (Use.PROBES, "", r"\.(exists|is_file)\("),
    (Use.UNCLEAR, r"(listdir|scandir|readdir(Sync)?|glob)\( *|\bfor \w+ in (sorted\()?", ""),
    (Use.COMPARES, r"(==|\bin|[sS]tarts[wW]ith\(|includes\(|relative(_to)?\(|\[[^\]]*) *", ""),
    (Use.COMPARES, "", r" *(==|!=|(not )?in\b)"),
)


def code_uses(text: str, script: str, variables: Mapping[str, str]) -> ScriptUses:
    """Return the uses in a program that has the path `script`, and whose environment has these variables."""
    scanner = _Scanner(script, variables, expands_home=bool(re.search("expanduser|homedir|HOME|Path.home", text)))
    for statement in _statements(text):
        scanner.read_statement(statement)
    for name in scanner.unused:
        scanner.uses.add(scanner.assigned[name], Use.UNCLEAR)
    return scanner.uses


def _statements(text: str) -> Iterator[str]:
    """Yield the lines with their strings marked. The lines of one list or one call are joined."""
    statement = ""
    without_docstrings = re.sub(r'(?s)""".*?"""', '""', text)
    for line in lines_of_code(without_docstrings):
        marked = _LITERAL.sub(_mark, line.replace("«", "").replace("»", ""))
        is_continued = statement.endswith(("(", "[", ",", "=")) or marked.startswith((")", "]", "/"))
        if is_continued and len(statement) < _MAX_STATEMENT:
            statement += marked
        else:
            yield from statement.split(";")
            statement = marked
    yield from statement.split(";")


def _mark(literal: re.Match[str]) -> str:
    """Return a string between its marks. A template becomes a sum of its parts, and a comment becomes nothing."""
    if literal[0][0].isspace():
        return ""
    text = (literal[1] or literal[2] or literal[3] or "").replace(";", " ")
    if not literal[0].startswith(("f", "F", "`")):
        return f"«{text}»"
    parts = re.split(r"\$?\{([^{}]*)\}", text)
    return " + ".join(
        f"{{{_LITERAL.sub(_mark, part)}}}" if number % 2 else f"«{part}»" for number, part in enumerate(parts)
    )


class _Scanner:
    """Follows a program statement by statement. It knows assignments of paths, and no control flow."""

    def __init__(self, script: str, variables: Mapping[str, str], *, expands_home: bool) -> None:
        self.uses = ScriptUses()
        self.assigned: dict[str, str] = {}
        self.unused: set[str] = set()
        self._script = script
        self._environment = variables
        self._expands_home = expands_home

    def read_statement(self, statement: str) -> None:
        statement = self._simplify(statement.strip())
        if assignment := _ASSIGNMENT.fullmatch(statement):
            self.assigned[assignment[1]] = assignment[2]
            self.unused.add(assignment[1])
            return
        if loop := re.match(r"for (\w+) in (?:sorted\()?«([^«»]*\*[^«»]*)»", statement):
            self.assigned[loop[1]] = loop[2]
            self.unused.add(loop[1])
            return
        for string in re.finditer(_STRING, statement):
            if re.match(r"~|[\w./]*[./]\w", string[1]):
                before, after = statement[: string.start()][-200:], statement[string.end() :]
                self.uses.add(string[1], _use_between(before, after))

    def _simplify(self, statement: str) -> str:
        if not self._expands_home:
            statement = statement.replace("«~", f"«{UNKNOWN}")
        statement = _OWN_FILE.sub(lambda _: f"«{self._script}»", statement)
        statement = _OWN_FOLDER.sub(lambda _: f"«{os.path.dirname(self._script)}»", statement)
        statement = _HOME.sub("«~»", statement) if "home" in statement else statement
        statement = _WORKING_FOLDER.sub("«.»", statement) if "cwd" in statement else statement
        statement = _NAME.sub(self._value_of_name, statement) if self.assigned else statement
        for _ in range(_MAX_ROUNDS if re.search("«[~./]|«[^«»]*/|env", statement) else 0):
            before = statement
            statement = _VARIABLE.sub(self._value_of_variable, statement) if "env" in statement else statement
            for pattern, replacement in _RULES:
                statement = re.sub(pattern, replacement, statement)
            # These are the parts of a template.
            statement = re.sub(r"(?<=\+ )\{«([^«»]*)»\}", r"«\1»", statement)
            if statement == before:
                statement = re.sub(r"(?<=» \+ )\{[^{}]*\}", f"«{UNKNOWN}»", statement)
            if statement == before or len(statement) > _MAX_STATEMENT:
                break
        return statement[:_MAX_STATEMENT]

    def _value_of_name(self, found: re.Match[str]) -> str:
        if found[1] not in self.assigned:
            return found[0]
        self.unused.discard(found[1])
        return f"«{self.assigned[found[1]][:500]}»"

    def _value_of_variable(self, found: re.Match[str]) -> str:
        name = found[1] or found[3] or found[4] or found[5]
        self.uses.variables.add(name)
        return f"«{value}»" if (value := self._environment.get(name)) else found[2] or f"«{UNKNOWN}»"


def _use_between(before: str, after: str) -> Use:
    for use, start, end in _CONTEXTS:
        if re.match(end, after) and re.search(f"(?:{start})$", before):
            return use
    return Use.UNCLEAR
