"""Finds what a shell script does with paths and variables, without running it."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping

from fleet.drivers.command_paths import GIT_ROOT
from fleet.drivers.script_uses import UNKNOWN, ScriptUses, Use, lines_of_code

_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\."""
_TOKEN = re.compile(rf"""(?:\$\{{[^{{}}]*\}}|{_QUOTED}|[^\s'"\\;&|<>()])+|[&\d]?>[>&|]?|<+|&&|\|\||[;&|()\n]""")
_PIECE = re.compile(rf"""{_QUOTED}|(?:\$\{{[^{{}}]*\}}|[^'"\\])+""")
_OWN_FOLDER = re.compile(r"""\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE)[^()]*\)|\$\{(?:0|BASH_SOURCE\S*?)%/\*\}""")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[^\]]*\])?(?::?([-=])([^{}]*)|[^{}]*)\}")
_BALANCED = re.compile(rf"""(?:[^'"\\#]|(?<=\S)#|{_QUOTED})*(?:#.*)?""", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? *(['"\\]?)([A-Za-z_]\w*)""")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL)
_REDIRECTION = re.compile(r"[&\d]?>[>&|]?|<+")
_KEYWORD = re.compile(r"[!{}]|command|declare|do|el(if|se)|env|exec|export|if|local|readonly|then|time|until|while")
_INTERPRETER = re.compile(r"\.|source|(ba|da|k|z)?sh|python[\d.]*|node|bun|deno|tsx|ruby|perl|uv|run-parts")
_READER = re.compile(r"cat|head|tail|cut|sort|tr|uniq|wc|comm|diff|paste|xargs")
# These programs take a pattern or a script as their first operand, unless an option supplies it.
_FILTER = re.compile(r"[ef]?grep|rg|[gm]?awk|sed|[jy]q")
_TEXT_COMMAND = re.compile(r"\[\[?|test|case|echo|printf|realpath|readlink|basename|dirname")
# These bound the work, since a worker may have written the script.
_MAX_STEPS = 50_000
_MAX_QUOTED_LINES = 50
_MAX_VALUES = 200
_MAX_VALUE_CHARS = 1000


def shell_uses(text: str, folder: str, variables: Mapping[str, str]) -> ScriptUses:
    """Return the paths and variables that a shell script uses.

    `folder` is where the script is, and `variables` is its environment.
    """
    scanner = _Scanner(variables)
    for line in _whole_lines(list(lines_of_code(text))):
        scanner.read_line(_OWN_FOLDER.sub(lambda _: _as_word(folder), line))
    for name in scanner.unused:  # The script never reads this variable, but a program that it runs may.
        for value in scanner.assigned[name]:
            scanner.uses.add(value, Use.UNCLEAR if len(scanner.assigned[name]) == 1 else Use.COMPARES)
    return scanner.uses


def _whole_lines(lines: list[str]) -> Iterator[str]:
    """Yield a script's lines, joining the lines that a quoted string spans.

    Each line of a here-document becomes an `echo` of its text.
    """
    number = 0
    while number < len(lines):
        ends = range(number + 1, min(number + _MAX_QUOTED_LINES, len(lines)) + 1)
        texts = itertools.takewhile(lambda text: len(text) < 4000, ("\n".join(lines[number:end]) for end in ends))
        line = next((text for text in texts if _BALANCED.fullmatch(_SUBSTITUTION.sub("", text))), lines[number])
        number += line.count("\n") + 1
        yield line
        if (document := _HERE_DOCUMENT.search(line)) and document[2] in lines[number:]:
            end = lines.index(document[2], number)
            yield from ('echo "{}"'.format(text.replace('"', "")) for text in lines[number:end] if not document[1])
            number = end + 1


class _Scanner:
    """Reads a shell script line by line, and records the paths and variables that it uses.

    It understands simple assignments, arrays and `for` loops, and no other control flow.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.uses = ScriptUses()
        self.assigned: dict[str, list[str]] = {}
        self.unused: set[str] = set()
        self._environment = variables
        self._open_array = ""
        self._folder = ""
        self._steps = 0

    def read_line(self, line: str) -> None:
        line = re.sub(r"\(\([^()]*\)\)", "", line)  # In arithmetic, `>` writes nothing.
        count = 1
        while count:
            line, count = _SUBSTITUTION.subn(self._substitute, line)
        pipeline: list[list[str]] = []
        words: list[str] = []
        for token in _TOKEN.findall(line):
            if token.startswith("#"):
                break
            if self._open_array:
                if token == ")":
                    self._open_array = ""
                else:
                    self.assigned[self._open_array] += self._expand(token)
            elif token == "(" and words and (assignment := _ASSIGNMENT.fullmatch(words[-1])) and not assignment[2]:
                self._open_array = assignment[1]
                self._assign(assignment[1], self.assigned.get(assignment[1], []) if "+" in words[-1] else [])
                self.unused.discard(assignment[1])
                words = []
            elif token in ("&&", "||") and words[-1:] != ["]]"] and "[[" in words:
                words.append(token)
            elif token == "|":  # This may also separate the patterns of a `case`.
                pipeline, words = [*pipeline, words], []
            elif token in (";", "&", "&&", "||", "(", ")", "\n"):
                for command in (*pipeline, words):
                    self._read_command(command, is_pattern=token == ")" and "(" not in line)
                pipeline, words = [], []
            else:
                words.append(token)
        for command in (*pipeline, words):
            self._read_command(command)

    def _substitute(self, found: re.Match[str]) -> str:
        """Scan the command in a `$(...)`. Return the path that the command would print, or UNKNOWN."""
        command = (found[1] or found[2] or "").strip()
        if command.startswith(GIT_ROOT):
            return self._environment.get(GIT_ROOT, UNKNOWN)
        if command.startswith("dirname ") and (paths := self._expand(command.split(maxsplit=1)[1])):
            return _as_word(os.path.dirname(paths[0]))
        if entered := re.fullmatch(r"""cd (?:-\S+ )*"?([^"&;]+?)"? *(?:[&\d]?>[^;]*?)?(?:&&|;) *pwd.*""", command):
            return entered[1]
        folder = self._folder
        self.read_line(command)
        self._folder = folder
        return UNKNOWN

    def _read_command(self, tokens: list[str], *, is_pattern: bool = False) -> None:
        """Record the uses in one simple command: its redirections, its assignments and the program that it calls."""
        words = []
        for previous, token in zip(["", *tokens], tokens, strict=False):
            if _REDIRECTION.fullmatch(previous):
                # Inside `[[ ]]`, the operators `<` and `>` compare strings.
                self._add(token, Use.COMPARES if "[[" in tokens else _use_of_redirection(previous))
            elif not _REDIRECTION.fullmatch(token):
                words.append(token)
        while words and (_KEYWORD.fullmatch(words[0]) or words[0].startswith("-") or _ASSIGNMENT.fullmatch(words[0])):
            if assignment := _ASSIGNMENT.fullmatch(words.pop(0)):
                self._assign(assignment[1], self._expand(assignment[2]))
        if is_pattern or words[:1] == ["case"]:
            for word in words:
                self._add(word, Use.COMPARES)
        elif words[:1] == ["for"] and len(words) > 3:
            self._assign(words[1], [value for word in words[3:] for value in self._expand(word)])
        elif words[:1] in (["read"], ["mapfile"], ["readarray"]):
            for name in filter(str.isidentifier, words[1:]):
                self._assign(name, [UNKNOWN])
        elif words[:1] == ["cd"]:
            self._folder = self._from_folder(next(iter(self._expand(words[-1])), UNKNOWN))
        elif words:
            self._read_call(words[0], words[1:])

    def _read_call(self, program: str, arguments: list[str]) -> None:
        """Record the program that a command runs, and guess from the program's name how it uses each argument."""
        programs = self._expand(program)
        for path in (path for path in programs if "/" in path):
            self.uses.add(self._from_folder(path), Use.RUNS)
        name = os.path.basename(programs[0]) if programs else ""
        has_pattern = False
        for number, (previous, word) in enumerate(zip(["", *arguments], arguments, strict=False), 1):
            if word.startswith("-"):
                self._add(word.partition("=")[2], Use.READS if word.startswith("--file=") else Use.UNCLEAR)
                continue
            if _FILTER.fullmatch(name):
                is_file = re.fullmatch(r"-[A-Za-z]*f|--(from-)?file", previous) or (has_pattern and previous != "-e")
                is_option_value = "--arg" in arguments[max(number - 3, 0) : number - 1] or previous == "-v"
                use = Use.READS if is_file and not is_option_value else Use.COMPARES
                has_pattern = has_pattern or not is_option_value
            elif _INTERPRETER.fullmatch(name):
                use = Use.UNCLEAR if has_pattern or previous in ("-c", "-e") else Use.RUNS
                has_pattern = word != "run"
                if use is Use.RUNS:  # Such a script need not be executable.
                    self._add(word, Use.READS)
            else:
                use = _use_of_operand(name, previous, is_last=number == len(arguments))
            self._add(word, use)

    def _add(self, word: str, use: Use) -> None:
        for value in self._expand(word):
            if use is Use.COMPARES:  # A pattern may have several paths in it.
                for path in re.findall(r"(?<![\w.])~(?:/[^|*?()\[\]\\^$~\n]*)?", value):
                    self.uses.add(path.rstrip(" :,"), use)
            elif value:
                self.uses.add(value if use is Use.UNCLEAR else self._from_folder(value), use)

    def _from_folder(self, path: str) -> str:
        return path if path.startswith(("~", UNKNOWN)) else os.path.join(self._folder, path)

    def _assign(self, name: str, values: list[str]) -> None:
        self.assigned[name] = values[:_MAX_VALUES]
        self.unused.add(name)

    def _expand(self, word: str) -> list[str]:
        """Return each value that a shell word may have. A `~` that the shell would not expand becomes UNKNOWN."""
        values = [""]
        for number, piece in enumerate(_PIECE.findall(word)):
            if piece.startswith(("'", "\\")):
                options = [piece.strip("'\\").replace("~", UNKNOWN)]
            elif number == 0 and piece.startswith("~"):
                options = self._fill_in(piece)
            else:
                options = self._fill_in(re.sub(r"(?<!:-)~|\\\$", UNKNOWN, piece.strip('"')))
            values = list(map("".join, itertools.islice(itertools.product(values, options), _MAX_VALUES)))
        return [value for value in values if len(value) <= _MAX_VALUE_CHARS]

    def _fill_in(self, text: str) -> list[str]:
        """Return each text that results from replacing the variables in `text` with their possible values."""
        done: list[str] = []
        pending = [text]
        while pending and len(done) < _MAX_VALUES and self._steps < _MAX_STEPS:
            self._steps += 1
            each = pending.pop()
            if found := _VARIABLE.search(each):
                # No value contains a `$`, so each round removes one variable and the loop ends.
                pending += [each[: found.start()] + value + each[found.end() :] for value in self._values_of(found)]
            else:
                done.append(each[: _MAX_VALUE_CHARS + 1])
        return done

    def _values_of(self, found: re.Match[str]) -> list[str]:
        name = found[1] or found[2]
        self.unused.discard(name)
        if name in self.assigned:
            values = self.assigned[name] or [UNKNOWN]
        else:
            self.uses.variables.add(name)
            if not self._environment.get(name) and found[4]:
                return [found[4].replace('"', "")]
            values = [self._environment.get(name) or UNKNOWN]
        return [value.replace("$", UNKNOWN) for value in values]


def _as_word(path: str) -> str:
    """Return a path as shell text that has the same meaning with or without double quotes around it."""
    return re.sub(r"^~", "${HOME}", path.replace("$", UNKNOWN)) or UNKNOWN


def _use_of_redirection(operator: str) -> Use:
    if operator.endswith("&"):  # A file descriptor follows, as in `2>&1`.
        return Use.COMPARES
    if ">" in operator:
        return Use.WRITES
    return Use.READS if operator == "<" else Use.COMPARES


def _use_of_operand(program: str, previous: str, *, is_last: bool) -> Use:
    if _TEXT_COMMAND.fullmatch(program):
        return Use.PROBES if re.fullmatch("-[efrsx]", previous) and program != "echo" else Use.COMPARES
    if program == "mkdir":
        return Use.MAKES_FOLDER
    if program in ("tee", "touch") or (program in ("cp", "mv") and is_last):
        return Use.WRITES
    return Use.READS if _READER.fullmatch(program) else Use.UNCLEAR
