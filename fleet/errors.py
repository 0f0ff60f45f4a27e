"""Defines the one error that users see. It has a code for programs, and a cause and a next step for people."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum

from fleet.quick_typing import Any


class ErrorCode(StrEnum):
    """Names each kind of failure, for programs. docs/reference/scripting.md says what each means."""

    AUTH = "auth"
    BAD_PATH = "bad_path"
    BAD_PIPELINE = "bad_pipeline"
    BAD_ROLE = "bad_role"
    BAD_WORKSPACE = "bad_workspace"
    BILLING = "billing"
    BLOCKED = "blocked"
    BUDGET = "budget"
    BUSY = "busy"
    CANCELLED = "cancelled"
    CANNOT_START = "cannot_start"
    CHECK_FAILED = "check_failed"
    CONFIG = "config"
    CONFLICT = "conflict"
    CONTEXT = "context"
    CRASH = "crash"
    CRASH_LOOP = "crash_loop"
    CUT = "cut"
    DAEMON = "daemon"
    DATABASE = "database"
    DEADLOCK = "deadlock"
    DELETED = "deleted"
    EMPTY = "empty"
    ESCALATED = "escalated"
    EXPIRED = "expired"
    EXPLICIT_ONLY = "explicit_only"
    FILTERED = "filtered"
    FORBIDDEN = "forbidden"
    GIT = "git"
    HARNESS_CONFIG = "harness_config"
    HARNESS_DISABLED = "harness_disabled"
    HARNESS_TOO_OLD = "harness_too_old"
    HOST_SETUP = "host_setup"
    HOST_UNREACHABLE = "host_unreachable"
    HOST_VERSION = "host_version"
    HOSTING = "hosting"
    ID_TAKEN = "id_taken"
    INCOMPLETE = "incomplete"
    INTERNAL = "internal"
    INTERRUPTED = "interrupted"
    INVALID_OUTPUT = "invalid_output"
    INVALID_ROLES = "invalid_roles"
    LOCAL_CHANGES = "local_changes"
    LOST = "lost"
    MAX_RUNTIME = "max_runtime"
    MODEL = "model"
    NEEDS_DRY_RUN = "needs_dry_run"
    NEEDS_REVIEW = "needs_review"
    NEEDS_TRUST = "needs_trust"
    NO_CGROUPS = "no_cgroups"
    NO_FOLDER = "no_folder"
    NO_HANDSHAKE = "no_handshake"
    NO_HARNESS = "no_harness"
    NO_HOST = "no_host"
    NO_NAMESPACES = "no_namespaces"
    NO_REMOTE = "no_remote"
    NO_SUBAGENTS = "no_subagents"
    NO_SYSTEMD = "no_systemd"
    NO_USER_MANAGER = "no_user_manager"
    NO_WORKSPACE = "no_workspace"
    NOT_CLEANED = "not_cleaned"
    NOT_DONE = "not_done"
    NOT_EMPTY = "not_empty"
    NOT_LANDABLE = "not_landable"
    NOT_READY = "not_ready"
    NOT_RUNNING = "not_running"
    NOT_SPAWNABLE = "not_spawnable"
    NOT_UPDATED = "not_updated"
    NOT_VERIFIED = "not_verified"
    NOT_YOURS = "not_yours"
    OTHER = "other"
    OTHER_HARNESS = "other_harness"
    OTHER_REPOSITORY = "other_repository"
    OUT_OF_MEMORY = "out_of_memory"
    PROMPT_BLOCKED = "prompt_blocked"
    QUESTION = "question"
    RATE_LIMIT = "rate_limit"
    REFUSAL = "refusal"
    RENEWED = "renewed"
    REPOSITORY_MOVED = "repository_moved"
    SANDBOX = "sandbox"
    SERVER = "server"
    STAGE_FAILED = "stage_failed"
    STALE_PROOF = "stale_proof"
    STATE_IN_USE = "state_in_use"
    STOPPED = "stopped"
    SUPERSEDED = "superseded"
    SYSTEM = "system"
    SYSTEMD = "systemd"
    TASKS_FAILED = "tasks_failed"
    TIMEOUT = "timeout"
    TOO_LARGE = "too_large"
    TOO_MANY_LOGINS = "too_many_logins"
    TOO_MANY_REQUESTS = "too_many_requests"
    UNAUTHORIZED = "unauthorized"
    TOO_MANY_MESSAGES = "too_many_messages"
    TOO_MANY_WORKERS = "too_many_workers"
    UNHEALTHY = "unhealthy"
    UNKNOWN_ACTION = "unknown_action"
    UNKNOWN_ARGUMENT = "unknown_argument"
    UNKNOWN_CHOICE = "unknown_choice"
    UNKNOWN_COMMAND = "unknown_command"
    UNKNOWN_EFFORT = "unknown_effort"
    UNKNOWN_FAMILY = "unknown_family"
    UNKNOWN_FILE = "unknown_file"
    UNKNOWN_FLAG = "unknown_flag"
    UNKNOWN_GROUPING = "unknown_grouping"
    UNKNOWN_HARNESS = "unknown_harness"
    UNKNOWN_INSTALLATION = "unknown_installation"
    UNKNOWN_KEY = "unknown_key"
    UNKNOWN_LINK = "unknown_link"
    UNKNOWN_MESSAGE = "unknown_message"
    UNKNOWN_MODE = "unknown_mode"
    UNKNOWN_MODEL = "unknown_model"
    UNKNOWN_PERMISSION_PROFILE = "unknown_permission_profile"
    UNKNOWN_PIPELINE = "unknown_pipeline"
    UNKNOWN_PROFILE = "unknown_profile"
    UNKNOWN_QUESTION = "unknown_question"
    UNKNOWN_ROLE = "unknown_role"
    UNKNOWN_RUN = "unknown_run"
    UNKNOWN_SCHEDULE = "unknown_schedule"
    UNKNOWN_SCOPE = "unknown_scope"
    UNKNOWN_SCRATCH = "unknown_scratch"
    UNKNOWN_SHELL = "unknown_shell"
    UNKNOWN_SKILL = "unknown_skill"
    UNKNOWN_TASK = "unknown_task"
    UNKNOWN_TEAMMATE = "unknown_teammate"
    UNKNOWN_TEMPLATE = "unknown_template"
    UNKNOWN_TIER = "unknown_tier"
    UNKNOWN_TOKEN = "unknown_token"
    UNKNOWN_TOOL = "unknown_tool"
    UNKNOWN_VALUE = "unknown_value"
    UNKNOWN_VERDICT = "unknown_verdict"
    UNKNOWN_WORKER = "unknown_worker"
    UNLANDED_WORK = "unlanded_work"
    UNSAFE_PATH = "unsafe_path"
    UNSUPPORTED = "unsupported"
    USAGE = "usage"
    WATCHDOG = "watchdog"

    @classmethod
    def _missing_(cls, value: object) -> ErrorCode | None:
        """Keep a code that only another release knows, such as one in a stored record or from a newer daemon."""
        if not isinstance(value, str):
            return None
        code = str.__new__(cls, value)
        code._name_, code._value_ = value.upper(), value
        return code


# The errors that mean that the daemon cannot serve any request.
DAEMON_FAULTS = (ErrorCode.DAEMON, ErrorCode.DATABASE, ErrorCode.STATE_IN_USE, ErrorCode.SYSTEM)
_EXIT_STATUS = {ErrorCode.USAGE: 2, ErrorCode.RATE_LIMIT: 75, ErrorCode.TIMEOUT: 124}
# These kinds of name are shorter in an error's code than in its message.
_NOUNS = {"profile": "launch profile", "scratch": "scratch note"}
# An error may quote its input, which can be of any size. The end of a failed check's output still fits.
_LONGEST_MESSAGE, _LONGEST_HINT, _LONGEST_NAME = 9000, 2000, 200


class FleetError(Exception):
    """Reports a failure to a caller. Keyword arguments become keys of the JSON, beside `error`."""

    def __init__(self, code: ErrorCode, message: str, hint: str = "", /, **details: Any) -> None:
        self.code = code
        self.message = shorten(message, _LONGEST_MESSAGE)
        self.hint = shorten(hint, _LONGEST_HINT)
        super().__init__(self.message)
        # What is still worth having after the failure, such as the worker or its reply.
        self.details = details

    @property
    def exit_status(self) -> int:
        """Return the status with which the command line exits after this error."""
        return _EXIT_STATUS.get(self.code, 1)

    def add_hint(self, line: str) -> None:
        """Add a line to the hint. An empty line changes nothing."""
        self.hint = f"{self.hint}\n{line}".strip()

    def to_json(self) -> dict[str, Any]:
        """Return the error as the JSON that callers get."""
        return {"error": {"code": self.code, "message": self.message, "hint": self.hint}, **self.details}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> FleetError:
        """Return the error that `to_json` described."""
        details = {key: value for key, value in document.items() if key != "error"}
        error = document["error"]
        return cls(ErrorCode(error["code"]), error["message"], error["hint"], **details)


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a text that is over the limit, and say how much was cut."""
    if len(text) <= limit:
        return text
    kept = (limit - 40) // 2  # This leaves room for the mark, so that a text is never cut twice.
    return f"{text[:kept]}[{len(text) - 2 * kept:,} characters cut]{text[-kept:]}"


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> FleetError:
    """Return the error for a name that is not among the known ones. Its hint names the near matches."""
    name, names = shorten(name, _LONGEST_NAME), sorted(known)
    return FleetError(
        ErrorCode("unknown_" + kind.replace(" ", "_")),
        f"cannot find {_NOUNS.get(kind, kind)} {name!r}",
        did_you_mean(name, names) or otherwise or f"choose from: {', '.join(names)}",
    )


def needs_full_token(action: str) -> FleetError:
    """Return the error for a caller of the HTTP API or the web pages whose token does not allow an action."""
    hint = "sign in with `agent_fleet web --allow-grants`, or use `agent_fleet web token create NAME --allow-grants`"
    return FleetError(ErrorCode.FORBIDDEN, f"this token or login cannot {action}", hint)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a hint that names up to three near matches, or "" if there is none."""
    near = near_matches(name, known)
    return f"did you mean {' or '.join(near)}?" if near else ""


def near_matches(name: str, known: Iterable[str]) -> list[str]:
    """Return up to three known names that are spelt nearly like this one or start with it, the closest first."""
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower)
    near += [lower for lower in by_lower if lower.startswith(name.lower()) and lower not in near]
    return [by_lower[lower] for lower in near[:3]]
