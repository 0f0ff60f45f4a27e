"""Finds the files that a sandbox must show for a program to run. Programs are only read here, and never run."""

from __future__ import annotations

import glob
import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from fleet.paths import read_small_file
from fleet.sandbox import elf, python_environments, script_secrets, scripts
from fleet.sandbox.installations import IMMUTABLE, SYSTEM, Installations, is_library_folder
from fleet.sandbox.shown_paths import ShownPaths

_CODE = re.compile(r".*\.(jar|[cm]?js|ts|pyz?|rb|p[lm]|phar|dll|exe|so(\.\d+)*|sh|bash)")
# Only a script's start is read, since a wrapper script is short and any other has its imports at the top.
_SCRIPT_BYTES = 2**13
_SHELL_SUFFIXES = (".sh", ".bash")
# Scripts name many files in these folders, and none of those is a program.
_NOT_CODE = ("/dev/", "/etc/", "/proc/", "/sys/", "/var/log/")


class ProgramFinder:
    """Collects the files that programs need, so that a sandbox can show them although their folders are hidden.

    A worker may have written anything in a `writable` folder, so no file there is read, and no link is followed out of
    it. A script in a `readable` path is shown even if it holds a key, because the user has granted that path.
    """

    def __init__(
        self,
        path: str,
        home: Path,
        writable: Iterable[Path] = (),
        *,
        readable: Iterable[Path] = (),
        covered: Iterable[Path] = (),
    ) -> None:
        self._path = path
        self._home = str(home)
        self._readable = tuple(f"{each}/" for each in readable)
        self.shown = ShownPaths(home, list(writable), covered)
        self.installations = Installations(self.shown, home, self._add_python_environment)
        self._is_required = False
        self._seen_files: set[str] = set()
        self._unread: deque[str] = deque()
        self._seen_interpreters: set[str] = set()
        self._seen_mentions: set[scripts.Mention] = set()
        # A script may reach these paths through $HOME, which is another folder in a sandbox.
        self.named_by_scripts: list[Path] = []
        # These scripts stay hidden because they may hold a key. Each maps to the program that uses it, if known.
        self.withheld: dict[str, str] = {}
        # These programs seem to hold a key. They are shown all the same, since they are on the PATH.
        self.with_keys: list[str] = []

    def refused_programs(self) -> list[Path]:
        """Return the links to programs that were not followed, because a worker may have made them."""
        return [Path(path) for path in dict.fromkeys(self.shown.links.refused) if _is_executable(path)]

    def add_folder(self, folder: str) -> None:
        """Add a folder that is on the PATH, and all that its programs need."""
        names = self.shown.links.names(folder)
        if not names or f"{names[-1]}/".startswith(IMMUTABLE):
            return
        self.shown.add(folder)
        self.installations.add_surroundings(names[-1])
        is_system = f"{names[-1]}/".startswith(SYSTEM)
        try:
            entries = list(os.scandir(names[-1]))
        except OSError:
            return
        for entry in entries:
            if not is_system or (entry.is_symlink() and _has_absolute_target(entry.path)):
                self.add_program(entry.path)

    def add_library_folder(self, folder: str) -> None:
        """Add a folder that a variable such as PYTHONPATH names.

        If the folder may be a checkout, with private files beside the code, only the code is added.
        """
        names = self.shown.links.names(folder)
        if not names or names[-1] in self.shown.too_wide:
            return
        is_hidden = any(self.shown.is_hidden(name) for name in names)
        if not is_hidden or not os.path.isdir(folder) or _holds_only_libraries(names[-1]):
            self.shown.add(folder)
        else:
            self._add_modules(Path(folder))
            self.installations.add_parts(folder, ["*.so", "*.so.*", "*.egg-info"])
            for name in glob.glob("*.[pr][mb]", root_dir=folder):
                self._add_if_code(f"{folder}/{name}")

    def add_program(self, path: str) -> None:
        """Add a program with the links that lead to it, its interpreter and its libraries. Skip any other file."""
        names = self.shown.links.names(path)
        if not names or (len(names) == 1 and names[0].startswith(self.installations.complete)):
            return
        is_already_visible = all(name.startswith((*self.installations.complete, *SYSTEM)) for name in names)
        if not is_already_visible and _is_executable(path):
            self._add_code(names)

    def add_required(self, path: str) -> None:
        """Add a program that the worker's run is sure to start.

        The program also gets its scripts that only set variables, unless such a script seems to hold a key.
        """
        self._is_required = True
        self.add_program(path)
        self._is_required = False

    def _may_be_private(self, file: str, start: bytes) -> bool:
        """Return whether a script should stay hidden because it may hold a secret.

        That includes a shell script which only sets variables, since any of its values could be a password.
        """
        if b"\0" in start or f"{file}/".startswith(self._readable):
            return False
        text = os.fsdecode(start)
        is_settings = not self._is_required and _is_shell_script(file, text) and script_secrets.only_sets_values(text)
        return is_settings or _holds_secret(file, text)

    def _add_code(self, names: list[str]) -> None:
        """Add a program, library or script, and everything that it needs.

        `names` are the paths that lead to the file through links, with its real path last.
        """
        self.shown.add_names(names)
        for name in names:
            self.installations.add_surroundings(os.path.dirname(name))
        file = names[-1]
        is_known = file in self._seen_files or self.installations.needs_nothing(file)
        if is_known or self.shown.links.is_writable(file):
            return
        self._seen_files.add(file)
        self._unread.append(file)
        # Only the outermost call reads, since a chain of imports may be deeper than Python's stack.
        if len(self._unread) == 1:
            while self._unread:
                self._add_dependencies(self._unread[0])
                self._unread.popleft()

    def _add_dependencies(self, file: str) -> None:
        """Read a program or a library, and add the interpreter, libraries and scripts that it refers to."""
        try:
            handle = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return
        with open(handle, "rb", buffering=0) as opened:
            start = opened.read(len(elf.MAGIC))
            linkage = elf.linkage(handle) if start == elf.MAGIC else None
            text = "" if linkage else os.fsdecode(start + opened.read(_SCRIPT_BYTES)).replace("\0", "")
        if linkage:
            self._add_libraries(os.path.dirname(file), linkage)
            return
        self._add_what_script_names(file, text)
        is_users_own = self.shown.is_hidden(file) and not self.installations.contain(file)
        if is_users_own and not f"{file}/".startswith(self._readable) and _holds_secret(file, text):
            self.with_keys.append(file)

    def _add_python_environment(self, prefix: str) -> None:
        """Add a virtual environment's base Python, and the code of its editable installs."""
        self.add_program(f"{prefix}/bin/python")
        for path in python_environments.editable_paths(python_environments.site_packages(Path(prefix))):
            if not self.shown.links.is_writable(os.path.realpath(path)):
                self._add_modules(path)

    def _add_modules(self, path: Path) -> None:
        """Add the modules and packages that Python can import from an entry of its import path."""
        for module in python_environments.modules_at(path):
            if module.suffix == ".py":
                self._add_if_code(str(module))
            else:
                self.shown.add(str(module))

    def _add_libraries(self, origin: str, linkage: elf.Linkage) -> None:
        """Add a compiled program's dynamic loader, and the shared libraries in the folders of its RUNPATH."""
        if linkage.loader and self.shown.is_hidden(linkage.loader):
            self._add_if_code(linkage.loader)
        for written in linkage.folders:
            folder = written.replace("$ORIGIN", origin).replace("${ORIGIN}", origin)
            if folder.startswith("/") and not folder.startswith(SYSTEM):
                if is_library_folder(os.path.normpath(folder)):
                    self.shown.add(folder)
                for library in linkage.libraries:
                    self._add_if_code(f"{folder}/{library}")

    def _add_what_script_names(self, script: str, text: str) -> None:
        """Add a script's interpreter, and the code that the script runs or imports."""
        folder = os.path.dirname(script)
        interpreter = scripts.interpreter(text) or ""
        if interpreter and interpreter not in self._seen_interpreters:
            self._seen_interpreters.add(interpreter)
            if found := shutil.which(interpreter, path=self._path):
                self.add_program(os.path.abspath(found))
        is_shell = _is_shell_script(script, text)
        find_mentions = scripts.shell_mentions if is_shell else scripts.module_folders
        mentions = find_mentions(text, folder, self._home) - self._seen_mentions
        self._seen_mentions |= mentions
        for mention in sorted(mentions):
            self._add_mention(mention)
        if is_shell:
            return
        if "python" in interpreter or script.endswith(".py"):
            for name in scripts.python_imports(text):
                self._add_import(f"{folder}/{name}.py")
                if os.path.isfile(f"{folder}/{name}/__init__.py"):
                    self.shown.add(f"{folder}/{name}")
        elif scripts.is_javascript(script, interpreter):
            self.installations.add_node_package(folder)
            for name in scripts.javascript_imports(text):
                self._add_import(f"{folder}/{name}")

    def _add_import(self, path: str) -> None:
        """Add a module that a script imports.

        A module in a folder that is already shown is skipped, since following its imports would read whole packages.
        """
        if self.shown.is_hidden(path) and not self.shown.has_folder_above(path):
            self._add_if_code(path)

    def _add_mention(self, mention: scripts.Mention) -> None:
        """Add a path that a script names, but only if the path holds code. Scripts also name keys and private data."""
        path = mention.path.rstrip("/")
        if path.startswith((*SYSTEM, *_NOT_CODE)) or not os.path.exists(path):
            return
        is_for_libraries = mention.use is not scripts.Use.UNKNOWN
        if is_for_libraries and is_library_folder(path):
            self.shown.add(path)
        elif mention.use is scripts.Use.MODULES and os.path.isdir(path):
            if os.path.realpath(path) in self.shown.too_wide:
                return
            self.add_library_folder(os.path.normpath(path))
        elif is_for_libraries and os.path.isdir(f"{path}/bin"):
            self.installations.add_surroundings(f"{os.path.normpath(path)}/bin")
            # A tool may keep its state in such a folder, as in ~/.cargo, and the worker needs its own to write to.
            if not self.installations.is_known(os.path.normpath(path)):
                return
        elif path.endswith("/bin/activate"):
            self.installations.add(os.path.normpath(f"{path}/../.."))
        elif not self._add_if_code(path):
            return
        self.named_by_scripts.append(Path(os.path.normpath(path)))

    def _add_if_code(self, path: str) -> bool:
        """Add a file if it is a program, a library or a script without a secret. Return whether the file was added."""
        names = self.shown.links.names(path) if os.path.isfile(path) else []
        start = _start_of(names[-1]) if names else None
        if start is None or not (start.startswith((elf.MAGIC, b"#!")) or _CODE.fullmatch(names[-1])):
            return False
        file = names[-1]
        if self._may_be_private(file, start):
            self.withheld.setdefault(file, self._unread[0] if self._unread else "")
            return False
        self._add_code(names)
        return True


def _holds_only_libraries(folder: str) -> bool:
    """Return whether a folder has a name such as `lib`, or holds packages that pip has installed."""
    return is_library_folder(folder) or bool(glob.glob("*.dist-info", root_dir=folder))


def _is_executable(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISREG(mode) and bool(mode & 0o111)


def _start_of(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(_SCRIPT_BYTES + 1)
    except OSError:
        return None


def _is_shell_script(path: str, text: str) -> bool:
    interpreter = scripts.interpreter(text) or ""
    # A shell runs a program that has no `#!` line as a script of its own.
    is_plain = not interpreter and not _CODE.fullmatch(path)
    return scripts.is_shell(interpreter) or path.endswith(_SHELL_SUFFIXES) or is_plain


def _holds_secret(path: str, start: str) -> bool:
    """Return whether a script that starts with this text seems to have a key in it."""
    is_short = len(start) <= _SCRIPT_BYTES
    if _is_shell_script(path, start):
        return script_secrets.in_settings(start if is_short else read_small_file(Path(path)))
    # Outside the shell, keys are kept in short files. A long program is bound to have a line that looks like a key.
    return script_secrets.in_code(start) if is_short else script_secrets.has_known_key(start)


def _has_absolute_target(link: str) -> bool:
    try:
        return os.readlink(link).startswith("/")
    except OSError:
        return False
