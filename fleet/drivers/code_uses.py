"""Finds what a Python, JavaScript or TypeScript program does with paths and variables, without running it.

Each statement is simplified until an expression that builds a path has become one string. The code around that string
then shows whether the path is read, written, run or only compared.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping

from fleet.drivers.script_uses import UNKNOWN, ScriptUses, Use, lines_of_code

# String literals are rewritten between these marks, so that no pattern mistakes the code between two for a string.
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
# Each row has a use, and patterns for the code before and after a string. The first row that matches decides.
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
    """Return the paths and variables that a program uses.

    `script` is the program's own path, and `variables` is its environment.
    """
    scanner = _Scanner(script, variables, expands_home=bool(re.search("expanduser|homedir|HOME|Path.home", text)))
    for statement in _statements(text):
        scanner.read_statement(statement)
    for name in scanner.unused:
        scanner.uses.add(scanner.assigned[name], Use.UNCLEAR)
    return scanner.uses


def _statements(text: str) -> Iterator[str]:
    """Yield a program's statements, each on one line and with its string literals between « and »."""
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
    """Rewrite a string literal as «text». A template becomes its parts joined by `+`, and a comment is removed."""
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
    """Reads a program statement by statement, and records the paths and variables that it uses.

    It understands the assignment of a path to a name, and no control flow.
    """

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
        """Return a statement with each expression that builds a path replaced by the resulting «string»."""
        if not self._expands_home:
            statement = statement.replace("«~", f"«{UNKNOWN}")
        statement = _OWN_FILE.sub(lambda _: f"«{self._script}»", statement)
        statement = _OWN_FOLDER.sub(lambda _: f"«{os.path.dirname(self._script)}»", statement)
        statement = _HOME.sub("«~»", statement) if "home" in statement else statement
        statement = _WORKING_FOLDER.sub("«.»", statement) if "cwd" in statement else statement
        statement = _NAME.sub(self._value_of_name, statement) if self.assigned else statement
        may_build_path = re.search("«[~./]|«[^«»]*/|env", statement)
        if not may_build_path:
            return statement[:_MAX_STATEMENT]
        for _ in range(_MAX_ROUNDS):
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
        if value := self._environment.get(name):
            return f"«{value}»"
        default = found[2]
        return default or f"«{UNKNOWN}»"


def _use_between(before: str, after: str) -> Use:
    """Return how a program uses a path, judging by the code before and after the path."""
    for use, start, end in _CONTEXTS:
        if re.match(end, after) and re.search(f"(?:{start})$", before):
            return use
    return Use.UNCLEAR
