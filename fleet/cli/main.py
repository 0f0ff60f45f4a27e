"""One command line, from its words to its output and exit status."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import signal
import sys
from typing import NoReturn

from fleet import __version__
from fleet.cli import parser, streams
from fleet.client import Client
from fleet.dispatch import dispatch
from fleet.display import render
from fleet.display.text import harmless
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

# These print a reply, which a pipe gets exactly as the worker gave it.
_REPLYING = ("run", "ask", "wait", "intercom ask", "inbox read", "diff", "file get", "scratch get")
_UNREAD_INPUT = "standard input has data that was not read; add --stdin to append it, or </dev/null to silence this"


def main(worker_socket: str | None = None) -> NoReturn:
    streams.use_utf8()
    streams.reopen_closed()
    try:
        status = _Output(sys.argv[1:], worker_socket).run()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except OSError as error:  # Even the error could not be printed, as when the output's disk is full.
        status = 1
        with contextlib.suppress(OSError):
            _tell(f"error: cannot write the output: {error.strerror}")
    os._exit(status)  # All is flushed, and taking the interpreter down in order costs several milliseconds.


class _Output:
    def __init__(self, argv: list[str], worker_socket: str | None) -> None:
        self._argv, self._worker_socket = argv, worker_socket
        self._json = "--json" in parser.split(argv)[0]
        self._command, self._several = "", False
        # Warnings about the command line itself, which the daemon knows nothing of.
        self._own_warnings: list[str] = []
        self._told: set[str] = set()
        self._ignores_stdin = False

    def run(self) -> int:
        try:
            self._invoke(parser.parse(self._argv))
        except FleetError as error:
            return self._fail(error)
        except KeyboardInterrupt:
            self._fail(FleetError(ErrorCode.INTERRUPTED, "interrupted"))
            return 128 + signal.SIGINT
        except BrokenPipeError:
            raise
        except OSError as error:
            return self._fail(FleetError(ErrorCode.SYSTEM, str(error), "check that path, and its permissions"))
        return 0

    def _invoke(self, invocation: parser.Invocation) -> None:
        if invocation.wants_help:
            from fleet.cli import help

            command, family = invocation.command, invocation.family
            self._print(
                json.dumps(help.as_json(command))
                if self._json
                else help.of_family(family)
                if family
                else help.text(command)
            )
        elif invocation.command is None:
            self._print(json.dumps({"version": __version__}) if self._json else f"agent-fleet {__version__}")
        else:
            self._command, self._several = invocation.command.name, len(invocation.arguments.get("ids", [])) > 1
            self._json |= self._command == "call"
            self._warn_of_unused_input(invocation)
            client = Client(os.environ, self._on_note, invocation.manager, self._worker_socket)
            client.watched = sys.stderr.isatty()
            if (result := dispatch(invocation.command, invocation.arguments, client)) is not None:
                self._finish_warnings(result)
                self._print(json.dumps(result) if self._json else render.result(self._command, result))
                if not self._json and (notice := result.get("notice")):
                    _tell(notice)
                if not self._json and result.get("unread") and self._command != "greeting":
                    _tell(f"{result['unread']} unread: agent_fleet inbox")

    def _warn_of_unused_input(self, invocation: parser.Invocation) -> None:
        self._own_warnings += invocation.warnings
        if invocation.manager and self._worker_socket:
            self._own_warnings.append("--manager has no effect in a worker, which always acts as itself")
        for warning in self._own_warnings:
            self._warn(warning)
        self._ignores_stdin = invocation.ignores_stdin
        if self._ignores_stdin:
            streams.watch_for_input(lambda: self._warn(_UNREAD_INPUT))

    def _finish_warnings(self, result: Json) -> None:
        """Tell the result's warnings that are still untold, and add those of the command line to the result."""
        if self._ignores_stdin and streams.has_waiting_input():
            self._own_warnings.append(_UNREAD_INPUT)
        if "warnings" in result:
            result["warnings"] = [*self._own_warnings, *result["warnings"]]
        for warning in result.get("warnings", self._own_warnings):
            self._warn(warning)

    def _warn(self, warning: str) -> None:
        if warning not in self._told:
            self._told.add(warning)
            _tell(f"warning: {warning}")

    def _on_note(self, note: Json) -> None:
        if "warning" in note:
            self._warn(note["warning"])
        elif "info" in note:
            _tell(note["info"])
        elif "entry" in note and self._command in ("logs", "events"):
            line = (
                render.event
                if self._command == "events"
                else functools.partial(render.entry, with_worker=self._several)
            )
            self._print(json.dumps(note["entry"]) if self._json else line(note["entry"]))
        elif "entry" in note and (progress := render.progress(note["entry"], _terminal_width())):
            _tell(progress)

    def _fail(self, error: FleetError) -> int:
        self._finish_warnings(error.details)
        if self._json:
            self._print(json.dumps(error.to_json()))
            return error.exit_status
        # A failed check, or one failed worker among several, doesn't void the replies that did come.
        has_replies = any(each.get("reply") for each in error.details.get("workers", [error.details]))
        has_report = error.details.keys() & {"run"} or (self._command == "boss doctor" and "checks" in error.details)
        if (
            has_replies
            or has_report
            or error.code
            in (
                ErrorCode.UNHEALTHY,
                ErrorCode.NOT_UPDATED,
                ErrorCode.NOT_VERIFIED,
                ErrorCode.NOT_CLEANED,
                ErrorCode.INVALID_ROLES,
            )
        ):
            self._print(render.result(self._command, error.details))
        _tell(f"error: {error.message}" + (f"\nhint: {error.hint}" if error.hint else ""))
        return error.exit_status

    def _print(self, text: str) -> None:
        if sys.stdout.isatty() or self._command not in _REPLYING:
            text = harmless(text)
        if text:
            sys.stdout.buffer.write(text.encode(errors="replace") + (b"" if text.endswith("\n") else b"\n"))
            sys.stdout.buffer.flush()


def _tell(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def _terminal_width() -> int:
    return (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
