"""Runs one command line, from its words to its output and exit status."""

from __future__ import annotations

import contextlib
import json
import os
import sys

from fleet import __version__
from fleet.cli import parser, streams
from fleet.client import Client
from fleet.dispatch import dispatch
from fleet.display import render, render_workers
from fleet.display.text import harmless
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.manifest.model import Command
from fleet.quick_typing import NoReturn
from fleet.wire import Json

# A shell reports death by a signal as 128 plus the signal's number. These are for SIGINT and SIGPIPE.
_INTERRUPTED_STATUS, _BROKEN_PIPE_STATUS = 130, 141
_UNREAD_INPUT = "standard input has data that was not read; add --stdin to append it, or </dev/null to silence this"
# A file that comes from a path has no text that --stdin could append to.
_UNREAD_INPUT_OF_FILE = (
    "standard input has data that was not read; to share it, write --stdin and --name in place of the path, "
    "or add </dev/null to silence this"
)


def main(worker_socket: str | None = None) -> NoReturn:
    """Run the process's command line, and exit. Inside a worker, the daemon is reached at `worker_socket`."""
    streams.use_utf8()
    streams.reopen_closed()
    try:
        status = _CommandLine(sys.argv[1:], worker_socket).run()
    except BrokenPipeError:
        status = _BROKEN_PIPE_STATUS
    except OSError as error:  # Even the error could not be printed, as when the output's disk is full.
        status = 1
        with contextlib.suppress(OSError):
            _print_to_stderr(f"error: cannot write the output: {error.strerror}")
    os._exit(status)  # All is flushed, and taking the interpreter down in order costs several milliseconds.


class _CommandLine:
    """Runs one command. Its result goes to standard output, and its warnings and progress to standard error."""

    def __init__(self, argv: list[str], worker_socket: str | None) -> None:
        self._argv = argv
        self._worker_socket = worker_socket
        self._prints_json = "--json" in parser.split(argv)[0]
        self._prints_verbatim = False
        self._command_name = ""
        self._has_several_workers = False
        # These are about the command line itself, which the daemon knows nothing of.
        self._own_warnings: list[str] = []
        self._printed_warnings: set[str] = set()
        self._ignores_stdin = False
        # This is the id of the job that the command waits for, which outlives the command.
        self._job_id: str | None = None
        self._unread_input_warning = _UNREAD_INPUT

    def run(self) -> int:
        """Parse and run the command, print its result or its error, and return the exit status."""
        try:
            self._invoke(self._parse())
        except FleetError as error:
            return self._fail(error)
        except KeyboardInterrupt:
            self._fail(self._interruption())
            return _INTERRUPTED_STATUS
        except BrokenPipeError:
            raise
        except OSError as error:
            return self._fail(FleetError(ErrorCode.SYSTEM, str(error), "check that path, and its permissions"))
        return 0

    def _interruption(self) -> FleetError:
        """Return the error for Ctrl-C, which says so if the work goes on."""
        if self._job_id is None:
            return FleetError(ErrorCode.INTERRUPTED, "interrupted")
        hint = f"to end it: agent_fleet pipeline cancel {self._job_id}\notherwise, its result comes to your inbox"
        return FleetError(ErrorCode.INTERRUPTED, f"interrupted, but {self._job_id} goes on in the background", hint)

    def _parse(self) -> parser.Invocation:
        """Parse the command line. If a worker's line is refused, call the command's `on_refusal` command, if any."""
        try:
            return parser.parse(self._argv)
        except FleetError as error:
            command = parser.command_named(self._argv) if self._worker_socket else None
            if command and command.on_refusal:
                client = Client(os.environ, self._on_note, worker_socket=self._worker_socket)
                answer = dispatch(COMMANDS[command.on_refusal], {"problem": error.message}, client) or {}
                error.add_hint(answer["hint"])
            raise

    def _invoke(self, invocation: parser.Invocation) -> None:
        if invocation.wants_help:
            self._print_help(invocation)
        elif invocation.command is None:
            self._print(json.dumps({"version": __version__}) if self._prints_json else f"agent-fleet {__version__}")
        else:
            self._run_command(invocation.command, invocation)

    def _print_help(self, invocation: parser.Invocation) -> None:
        from fleet.cli import help  # Its imports would slow the start of every other command.

        if self._prints_json:
            self._print(json.dumps(help.as_json(invocation.command)))
        elif invocation.family:
            self._print(help.of_family(invocation.family))
        elif invocation.command:
            self._print(help.text(invocation.command))
        else:
            self._print(help.overview(everything=invocation.wants_all))

    def _run_command(self, command: Command, invocation: parser.Invocation) -> None:
        self._command_name = command.name
        self._has_several_workers = len(invocation.arguments.get("ids", [])) > 1
        self._prints_json |= command.prints == "json"
        self._prints_verbatim = command.prints == "verbatim"
        self._warn_of_unused_input(invocation)
        if command.is_open_ended and not self._prints_json:
            render.renderer_of(command.name)  # It is imported now, since an upgrade may replace it during the wait.
        client = Client(os.environ, self._on_note, manager=invocation.manager, worker_socket=self._worker_socket)
        client.watched = sys.stderr.isatty()
        result = dispatch(command, invocation.arguments, client)
        if result is None:
            return
        self._finish_warnings(result)
        if self._prints_json:
            self._print(json.dumps(result))
            return
        text = render.result(command.name, result, invocation.arguments)
        if command.name == "diff" and text and sys.stdout.isatty():
            from fleet.cli import pager  # Its imports would slow the start of every other command.

            pager.show_diff(text, invocation.arguments, warn=self._warn)
        else:
            self._print(text)
        for notice in (result.get("notice"), render.unread_notice(command.name, result)):
            if notice:
                _print_to_stderr(notice)

    def _warn_of_unused_input(self, invocation: parser.Invocation) -> None:
        self._own_warnings += invocation.warnings
        if invocation.manager and self._worker_socket:
            self._own_warnings.append("--manager has no effect in a worker, which always acts as itself")
        for warning in self._own_warnings:
            self._warn(warning)
        self._ignores_stdin = invocation.ignores_stdin
        if "path" in invocation.arguments:
            self._unread_input_warning = _UNREAD_INPUT_OF_FILE
        if self._ignores_stdin:
            streams.watch_for_input(lambda: self._warn(self._unread_input_warning))

    def _finish_warnings(self, result: Json) -> None:
        """Print the result's warnings that have not been printed, and add those of the command line to the result."""
        if self._ignores_stdin and streams.has_waiting_input():
            self._own_warnings.append(self._unread_input_warning)
        if "warnings" in result:
            result["warnings"] = [*self._own_warnings, *result["warnings"]]
        for warning in result.get("warnings", self._own_warnings):
            self._warn(warning)

    def _warn(self, warning: str) -> None:
        if warning not in self._printed_warnings:
            self._printed_warnings.add(warning)
            _print_to_stderr(f"warning: {warning}")

    def _on_note(self, note: Json) -> None:
        if "warning" in note:
            self._warn(note["warning"])
        elif "info" in note:
            _print_to_stderr(note["info"])
        elif "job" in note:
            self._job_id = note["job"]
        elif "entry" in note:
            self._on_entry(note["entry"])

    def _on_entry(self, entry: Json) -> None:
        output = render.streamed_entry(self._command_name, entry, with_worker=self._has_several_workers)
        if output is not None:
            self._print(json.dumps(entry) if self._prints_json else output)
        elif progress := render_workers.progress(entry, _terminal_width()):
            _print_to_stderr(progress)

    def _fail(self, error: FleetError) -> int:
        self._finish_warnings(error.details)
        if self._prints_json:
            self._print(json.dumps(error.to_json()))
        else:
            self._print(render.partial_result(self._command_name, error))
            _print_to_stderr(f"error: {error.message}\nhint: {error.hint}" if error.hint else f"error: {error.message}")
        return error.exit_status

    def _print(self, text: str) -> None:
        if sys.stdout.isatty() or not self._prints_verbatim:
            text = harmless(text)
        if text:
            sys.stdout.buffer.write(text.encode(errors="replace") + (b"" if text.endswith("\n") else b"\n"))
            sys.stdout.buffer.flush()


def _print_to_stderr(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def _terminal_width() -> int:
    return (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
