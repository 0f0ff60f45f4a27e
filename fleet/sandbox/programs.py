"""Finds what must be visible for a program to run, wherever it was installed. No program is run to find out."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from fleet.config.syntax import shipped
from fleet.paths import account_home, expand, read_small_file
from fleet.sandbox import elf, python_environments, scripts
from fleet.sandbox.links import LinkFollower
from fleet.sandbox.plan import ALWAYS_HIDDEN, SCRATCH

# The system's packages need nothing from a hidden folder, so their files are not read.
_SYSTEM = (
    *("/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/alternatives/"),
    *("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/usr/share/"),
)
# These cannot even be made to link to one.
_IMMUTABLE = ("/nix/store/", "/gnu/store/", "/snap/")
_PROGRAM_FOLDERS = ("bin", "sbin", "libexec")
# A JavaScript program is beside its package.json, or in one of these.
_FOLDERS_OF_A_PACKAGE = ("bin", "dist", "build", "out", "lib", "scripts", "src")
# These hold the files of every application, and so are never shown for one program.
_SHARED_IN_HOME = (".cache", ".config", ".local", ".local/share", ".local/state")
_CODE = re.compile(r".*\.(jar|[cm]?js|ts|pyz?|rb|pl|phar|dll|exe|so(\.\d+)*|sh|bash)")
_LIBRARY_FOLDER = re.compile(r"s?bin|libs?(32|64|exec)?|.*-linux-\w+|(site|dist)-packages|node_modules|perl5")
# A wrapper is short, and any other script has its imports at its start.
_SCRIPT_BYTES = 2**13
_SHELL_SUFFIXES = (".sh", ".bash")
_FEW_PATHS = 32
_DOCUMENTATION = re.compile(r"(README|LICEN[CS]E|COPYING|NOTICE|CHANGELOG)(\.\w+)?")
# Scripts name many files in these folders, and none of those is a program.
_NOT_CODE = ("/dev/", "/etc/", "/proc/", "/sys/", "/var/log/")


def search_path(path: str, workspace: Path, home: Path, writable: Iterable[Path] = ()) -> str:
    """Return the caller's PATH with each folder resolved, since the sandbox may hide a link on the way to it.

    A link that leads out of the workspace or a `writable` folder is not followed, because a worker may have made it.
    Relative entries start from the workspace, and go last.
    """
    follower = LinkFollower([workspace, *writable])
    entries = expand(filter(None, path.split(":")), home)
    absolute = [str(entry) for entry in entries if entry.is_absolute()]
    folders = [entry if follower.is_writable(entry) else (follower.names(entry) or [entry])[-1] for entry in absolute]
    relative = [str(workspace / entry) for entry in entries if not entry.is_absolute() and ".." not in entry.parts]
    return ":".join(dict.fromkeys([*folders, *(entry for entry in relative if ":" not in entry)]))


def needed_by(program: Path, path: str, home: Path) -> list[Path]:
    """Return a program with the links that lead to it, its interpreter and its libraries."""
    finder = ProgramFinder(path, home)
    finder.add_program(str(program))
    return finder.needed()


class ProgramFinder:
    """Collects the paths in hidden folders that programs need.

    A worker may have written anything in a `writable` folder, so no file there is read, and no link is followed out.
    """

    def __init__(self, path: str, home: Path, writable: Iterable[Path] = ()) -> None:
        self._path = path
        self._home = str(home)
        self._data = shipped("permissions", "shared/toolchains")
        writable = list(writable)
        self._links = LinkFollower(writable)
        homes = [home, account_home()]
        self._hidden = tuple(f"{folder}/" for folder in (*ALWAYS_HIDDEN, *SCRATCH, *homes))
        too_wide = [*writable, *(each / name for each in homes for name in _SHARED_IN_HOME)]
        self._too_wide = {str(folder) for each in too_wide for folder in (each, *each.parents)}
        self._too_wide |= {os.path.realpath(home / name) for name in _SHARED_IN_HOME}
        self._shown: dict[str, None] = {}
        self._elsewhere: dict[str, None] = {}
        self._seen_files: set[str] = set()
        self._unread: deque[str] = deque()
        self._seen_interpreters: set[str] = set()
        self._seen_mentions: set[scripts.Mention] = set()
        self._seen_folders: set[str] = set()
        self._seen_packages: set[str] = set()
        self._is_installation: dict[str, bool] = {}
        # These installations need nothing from outside, so the programs in them are not read.
        self._complete: tuple[str, ...] = ()
        # These are the files of installations that may hold a credential.
        self.settings: list[Path] = []
        # A script may reach these paths through $HOME, which is another folder in a sandbox.
        self.named_by_scripts: list[Path] = []

    def needed(self) -> list[Path]:
        """Return all that was found, in that order, without the paths that lie in another of them."""
        paths = _outermost(self._shown)
        # One mount is quicker to make than many.
        while len(paths) > _FEW_PATHS and (whole := self._whole_folders(paths)):
            paths = _outermost(parent if (parent := os.path.dirname(path)) in whole else path for path in paths)
        return list(map(Path, paths))

    def elsewhere(self) -> list[Path]:
        """Return what was found outside the hidden folders. It needs no mount, unless it is a second name of one."""
        return list(map(Path, _outermost(self._elsewhere)))

    def refused_programs(self) -> list[Path]:
        """Return the links to programs that were not followed, because a worker may have made them."""
        return [Path(path) for path in dict.fromkeys(self._links.refused) if _is_executable(path)]

    def add_path(self, path: str) -> None:
        """Add a file or a folder under each of its names, unless it holds far more than one program's files."""
        names = self._links.names(path)
        if names and names[-1] not in self._too_wide and os.path.exists(path):
            self._show(names)

    def add_folder(self, folder: str) -> None:
        """Add a folder that is on the PATH, and all that its programs need."""
        names = self._links.names(folder)
        if not names or f"{names[-1]}/".startswith(_IMMUTABLE):
            return
        self.add_path(folder)
        self._add_surroundings(names[-1])
        is_system = f"{names[-1]}/".startswith(_SYSTEM)
        try:
            entries = list(os.scandir(names[-1]))
        except OSError:
            return
        for entry in entries:
            if not is_system or (entry.is_symlink() and _has_absolute_target(entry.path)):
                self.add_program(entry.path)

    def add_library_folder(self, folder: str) -> None:
        """Add a folder that a variable such as PYTHONPATH names. If it may be a checkout, add only the code in it."""
        names = self._links.names(folder)
        if not names or names[-1] in self._too_wide:
            return
        is_hidden = any(name.startswith(self._hidden) for name in names)
        if not is_hidden or not os.path.isdir(folder) or _holds_only_libraries(names[-1]):
            self.add_path(folder)
        else:
            self._add_modules(Path(folder))
            self._add_parts(folder, ["*.so", "*.so.*", "*.egg-info"])

    def add_program(self, path: str) -> None:
        """Add a program with the links that lead to it, its interpreter and its libraries. Skip any other file."""
        names = self._links.names(path)
        if not names or (len(names) == 1 and names[0].startswith(self._complete)):
            return
        if not all(name.startswith((*self._complete, *_SYSTEM)) for name in names) and _is_executable(path):
            self._add_code(names)

    def _whole_folders(self, paths: list[str]) -> set[str]:
        """Return the folders that have nothing in them but these paths and documentation."""
        shown = set(paths)
        whole = set()
        for folder in set(map(os.path.dirname, paths)) - self._too_wide:
            with contextlib.suppress(OSError):
                if all(f"{folder}/{name}" in shown or _DOCUMENTATION.fullmatch(name) for name in os.listdir(folder)):
                    whole.add(folder)
        return whole

    def _show(self, names: list[str]) -> None:
        for name in names:
            found = self._shown if name.startswith(self._hidden) else self._elsewhere
            found[name] = None

    def _add_code(self, names: list[str]) -> None:
        """Add a file of code, given its names."""
        self._show(names)
        for name in names:
            self._add_surroundings(os.path.dirname(name))
        file = names[-1]
        is_known = file in self._seen_files or file.startswith((*self._complete, *_SYSTEM, *_IMMUTABLE))
        if is_known or self._links.is_writable(file):
            return
        self._seen_files.add(file)
        self._unread.append(file)
        # Only the outermost call reads, since a chain of imports may be deeper than Python's stack.
        if len(self._unread) == 1:
            while self._unread:
                self._read(self._unread[0])
                self._unread.popleft()

    def _read(self, file: str) -> None:
        """Add what a program or a library says that it needs."""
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
        else:
            self._add_what_script_names(file, text)

    def _add_surroundings(self, folder: str) -> None:
        """Add the tree from which the programs in a folder load their libraries."""
        if folder in self._seen_folders or f"{folder}/".startswith((*self._complete, *_SYSTEM, *_IMMUTABLE)):
            return
        self._seen_folders.add(folder)
        for layout in self._data["layouts"].values():
            prefix, found, _ = folder.partition(f"/{layout.get('packagesIn')}/")
            if found and "packagesIn" in layout and self._add_installation(prefix):
                return
        parent, name = os.path.split(folder)
        outside, modules, _ = f"{folder}/".partition("/node_modules/")
        if modules:
            self.add_path(f"{outside}/node_modules")
        elif name in _PROGRAM_FOLDERS:
            self.add_path(folder)
            self._add_prefix(parent)
        elif not self._add_installation(folder):
            self._add_parts(folder, self._data["besideProgram"] if folder not in self._too_wide else [])
            if name in _FOLDERS_OF_A_PACKAGE:
                self._add_installation(parent)

    def _add_prefix(self, prefix: str) -> None:
        """Add the libraries of a folder that has programs in its `bin`."""
        if prefix == self._home or prefix.endswith("/.local"):
            self._add_parts(prefix, self._data["personalPrefixParts"])
        elif not self._add_installation(prefix):
            self._add_parts(prefix, self._data["prefixParts"])

    def _add_installation(self, folder: str) -> bool:
        """Add a folder that has a known layout, and return whether it has one."""
        if folder in self._is_installation:
            return self._is_installation[folder]
        layouts = [] if folder in self._too_wide else self._data["layouts"].values()
        layout = next((each for each in layouts if any(os.path.exists(f"{folder}/{s}") for s in each["signs"])), None)
        self._is_installation[folder] = layout is not None
        if layout is None:
            return False
        if "parts" in layout:
            self._add_parts(folder, layout["parts"])
        else:
            self.add_path(folder)
        if self._links.is_writable(folder):
            return True
        if layout.get("selfContained"):
            self._complete += (f"{folder}/",)
        if folder.startswith(self._hidden):
            self.settings += [Path(folder, name) for name in layout.get("settings", [])]
        self._add_python_environment(Path(folder))
        return True

    def _add_python_environment(self, prefix: Path) -> None:
        """Add the Python that a virtual environment was made from, and the checkouts that are installed in it."""
        self.add_program(f"{prefix}/bin/python")
        for path in python_environments.editable_paths(python_environments.site_packages(prefix)):
            if not self._links.is_writable(os.path.realpath(path)):
                self._add_modules(path)

    def _add_modules(self, path: Path) -> None:
        """Add what Python can import from a path."""
        for module in python_environments.modules_at(path):
            if module.suffix == ".py":
                self._add_if_code(str(module))
            else:
                self.add_path(str(module))

    def _add_node_package(self, folder: str) -> None:
        """Add the code of the package that has a JavaScript program in this folder."""
        parent, name = os.path.split(folder)
        roots = (folder, parent) if name in _FOLDERS_OF_A_PACKAGE else (folder,)
        root = next((each for each in roots if os.path.isfile(f"{each}/package.json")), None)
        if root and root not in self._seen_packages and root not in self._too_wide and "/node_modules/" not in root:
            self._seen_packages.add(root)
            self._add_parts(root, self._data["nodePackageParts"])

    def _add_parts(self, folder: str, patterns: list[str]) -> None:
        for pattern in patterns:
            for name in glob.glob(pattern, root_dir=folder) if "*" in pattern else [pattern]:
                if not _leads_to_other_data(f"{folder}/{name}"):
                    self.add_path(f"{folder}/{name}")

    def _add_libraries(self, origin: str, linkage: elf.Linkage) -> None:
        """Add a compiled program's loader, and what it can load from the folders of its RUNPATH."""
        if linkage.loader and linkage.loader.startswith(self._hidden):
            self._add_if_code(linkage.loader)
        for written in linkage.folders:
            folder = written.replace("$ORIGIN", origin).replace("${ORIGIN}", origin)
            if folder.startswith("/") and not folder.startswith(_SYSTEM):
                if _is_library_folder(os.path.normpath(folder)):
                    self.add_path(folder)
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
        # A shell runs a program that has no `#!` line as a script of its own.
        is_plain = not interpreter and not _CODE.fullmatch(script)
        if scripts.is_shell(interpreter) or script.endswith(_SHELL_SUFFIXES) or is_plain:
            mentions = scripts.shell_mentions(text, folder, self._home) - self._seen_mentions
            self._seen_mentions |= mentions
            for mention in sorted(mentions):
                self._add_mention(mention)
        elif "python" in interpreter or script.endswith(".py"):
            for name in scripts.python_imports(text):
                self._add_import(f"{folder}/{name}.py")
                if os.path.isfile(f"{folder}/{name}/__init__.py"):
                    self.add_path(f"{folder}/{name}")
        elif scripts.is_javascript(script, interpreter):
            self._add_node_package(folder)
            for name in scripts.javascript_imports(text):
                self._add_import(f"{folder}/{name}")

    def _add_import(self, path: str) -> None:
        """Add a module, unless it is in a folder that is shown. Following those would read whole packages."""
        folder = os.path.dirname(os.path.normpath(path))
        while folder.startswith(self._hidden):
            if folder in self._shown:
                return
            folder = os.path.dirname(folder)
        if path.startswith(self._hidden):
            self._add_if_code(path)

    def _add_mention(self, mention: scripts.Mention) -> None:
        """Add a path that a shell script names if it is code. The script may also name its keys and its data."""
        path = mention.path.rstrip("/")
        if path.startswith((*_SYSTEM, *_NOT_CODE)) or not os.path.exists(path):
            return
        if mention.is_library_folder and _is_library_folder(path):
            self.add_path(path)
        elif mention.is_library_folder and os.path.isdir(f"{path}/bin"):
            self._add_surroundings(f"{os.path.normpath(path)}/bin")
            # A tool may keep its state in such a folder, as in ~/.cargo, and the worker needs its own to write to.
            if not self._is_installation.get(os.path.normpath(path)):
                return
        elif path.endswith("/bin/activate"):
            self._add_installation(os.path.normpath(f"{path}/../.."))
        elif not self._add_if_code(path):
            return
        self.named_by_scripts.append(Path(os.path.normpath(path)))

    def _add_if_code(self, path: str) -> bool:
        """Add a file if it is a program, a library or a script without a secret, and return whether it is."""
        names = self._links.names(path) if os.path.isfile(path) else []
        if not names or not _is_code_without_secret(names[-1]):
            return False
        self._add_code(names)
        return True


def _outermost(paths: Iterable[str]) -> list[str]:
    """Return these paths in their order, without repeats and without those that lie in another of them."""
    unique = dict.fromkeys(paths)
    outer = None
    for path in sorted(f"{each}/" for each in unique):
        if outer and path.startswith(outer):
            del unique[path[:-1]]
        # What lies behind a link is kept, because the link's own name may turn out not to be shown.
        elif not os.path.islink(path[:-1]):
            outer = path
    return list(unique)


def _is_library_folder(path: str) -> bool:
    """Return whether a folder has the name of one that holds libraries, and is not a link to another kind."""
    return _LIBRARY_FOLDER.fullmatch(os.path.basename(path)) is not None and not _leads_to_other_data(path)


def _holds_only_libraries(folder: str) -> bool:
    """Return whether a folder has a library folder's name, or is one that pip has installed packages into."""
    return _is_library_folder(folder) or bool(glob.glob("*.dist-info", root_dir=folder))


def _leads_to_other_data(path: str) -> bool:
    """Return whether a part of an installation is a link to a folder outside it that has another kind of name.

    A cloned repository whose `bin` is on the PATH may have a `lib` that leads to the user's documents.
    """
    if not os.path.islink(path) or not os.path.isdir(path):
        return False
    folder, name = os.path.split(path)
    target = os.path.realpath(path)
    is_same_kind = os.path.basename(target) == name or _LIBRARY_FOLDER.fullmatch(os.path.basename(target))
    return not is_same_kind and not target.startswith(f"{os.path.realpath(folder)}/")


def _is_executable(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISREG(mode) and bool(mode & 0o111)


def _is_code_without_secret(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(_SCRIPT_BYTES + 1)
    except OSError:
        return False
    if not start.startswith((elf.MAGIC, b"#!")) and not _CODE.fullmatch(path):
        return False
    if path.endswith(_SHELL_SUFFIXES) or scripts.is_shell(scripts.interpreter(os.fsdecode(start)) or ""):
        return not scripts.may_hold_secret(read_small_file(Path(path)))
    # In other languages, keys are kept in short files. A long program is bound to have some line that looks like one.
    is_short_script = len(start) <= _SCRIPT_BYTES and b"\0" not in start
    return not (is_short_script and scripts.may_hold_secret(os.fsdecode(start)))


def _has_absolute_target(link: str) -> bool:
    try:
        return os.readlink(link).startswith("/")
    except OSError:
        return False
