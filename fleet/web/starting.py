"""Starts the web server in the foreground or as a unit, or finds one that runs, and makes the link to sign in."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import html
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from fleet.client import Client
from fleet.credentials.web_secrets import UNIT_LISTENER, SecretRecord, WebSecrets, listener_identity
from fleet.errors import ErrorCode, FleetError
from fleet.model.principal import TokenAccess
from fleet.paths import FleetPaths, write_atomically
from fleet.results.web import WebResult
from fleet.systemd import web_units
from fleet.web.options import ServerOptions
from fleet.wire import Json

_UNIT_PORT = 7420
_LINK_SECONDS = 600


def start(
    client: Client, options: ServerOptions, *, access: TokenAccess, as_unit: bool, opens_browser: bool
) -> WebResult | None:
    """Make sure that a server runs, and give the user a link to it. Return None after serving in the foreground."""
    client.call("unread", {})  # A broken daemon is then reported here, and not in the browser.
    (client.paths.state / "web/servers").mkdir(mode=0o700, parents=True, exist_ok=True)
    installed = read_unit_settings(client.paths)
    if as_unit or (installed and options.port in (0, installed[0].port)):
        options = _start_unit(client, options, installed[0] if installed else None, replaces=as_unit)
        # The port may have been free since an earlier link was made, and a worker may then have been sent that link.
        WebSecrets(client.paths, "link").delete_if(lambda link: link.listener == UNIT_LISTENER)
        return _sign_in(client, options, access=access, listener=UNIT_LISTENER, opens_browser=opens_browser)
    for running, identity in _foreground_servers(client.paths):
        if options.port in (0, running.port):
            _check_can_reuse(options, running, fix="stop that server with Ctrl-C first, or give another --port")
            return _sign_in(client, running, access=access, listener=identity, opens_browser=opens_browser)

    from fleet.web import server  # Its imports are slow, and only the process that serves needs them.

    with _listen(options) as listener:
        options = options._replace(port=listener.getsockname()[1])
        identity = listener_identity(listener)
        with _recorded(client.paths, options, identity):
            result = _sign_in(client, options, access=access, listener=identity, opens_browser=opens_browser)
            client.on_note({"entry": result.to_json()})
            client.on_note({"info": "press Ctrl-C to stop serving; the workers go on"})
            server.serve(listener, options, client)
    return None


def uninstall(client: Client) -> WebResult:
    """Stop the web server's units, and remove them with their settings."""
    if read_unit_settings(client.paths) is None:
        client.on_note({"warning": "the web interface was not installed as a unit"})
    elif client.is_set_up() or not client.user_manager.private:
        asyncio.run(web_units.remove(client.paths, client.user_manager))
    client.paths.web_settings.unlink(missing_ok=True)
    return WebResult(url=None, login_url=None, installed=False)


def read_unit_settings(paths: FleetPaths) -> tuple[ServerOptions, Json] | None:
    """Return the installed unit's options, with its folder and its variables. Return None if there is no unit."""
    try:
        settings = json.loads(paths.web_settings.read_bytes())
    except FileNotFoundError:
        return None
    return _options_from(settings["options"]), settings


def _options_from(stored: Json) -> ServerOptions:
    return ServerOptions(**stored)._replace(extra_origins=tuple(stored["extra_origins"]))


def _start_unit(
    client: Client, options: ServerOptions, installed: ServerOptions | None, *, replaces: bool
) -> ServerOptions:
    """Install the unit with these options if `replaces` is set, or else start it as it is. Return its options."""
    if installed and not replaces:
        _check_can_reuse(options, installed, fix="to change the unit's settings, add --install")
        asyncio.run(web_units.install(client.paths, client.user_manager, installed.bind, installed.port, restart=False))
        return installed
    options = options._replace(port=options.port or (installed.port if installed else _UNIT_PORT))
    if installed is None or installed.port != options.port:
        _listen(options).close()  # This names the cause if the port is taken, before anything is changed.
    if installed and (dropped := _dropped_flags(installed, options)):
        client.on_note({"warning": f"the unit no longer has {', '.join(dropped)}; give each flag again to keep it"})
    settings = {"options": options._asdict(), "cwd": client.cwd, "env": dict(client.env)}
    write_atomically(client.paths.web_settings, json.dumps(settings))
    asyncio.run(web_units.install(client.paths, client.user_manager, options.bind, options.port, restart=True))
    return options


def _dropped_flags(before: ServerOptions, after: ServerOptions) -> list[str]:
    flags = {"bind": "--bind", "extra_origins": "--origin", "tls_cert": "--tls-cert"}
    defaults = ServerOptions()
    return [
        flag for name, flag in flags.items() if getattr(before, name) != getattr(after, name) == getattr(defaults, name)
    ]


def _check_can_reuse(asked: ServerOptions, running: ServerOptions, *, fix: str) -> None:
    """Refuse flags that a server which is already running would not apply."""
    if asked._replace(port=0) not in (ServerOptions(), running._replace(port=0)):
        raise FleetError(ErrorCode.BUSY, f"a server with other settings runs at {running.origins[0]}", fix)


def _listen(options: ServerOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.bind else socket.AF_INET
    try:
        return socket.create_server((options.bind, options.port), family=family)
    except OSError as error:
        is_taken = error.errno == errno.EADDRINUSE
        hint = "give another --port" if is_taken else "check --bind and --port"
        problem = f"cannot listen on port {options.port} of {options.bind}: {os.strerror(error.errno or 0)}"
        raise FleetError(ErrorCode.BUSY if is_taken else ErrorCode.USAGE, problem, hint) from None


@contextlib.contextmanager
def _recorded(paths: FleetPaths, options: ServerOptions, identity: str) -> Iterator[None]:
    """Record a foreground server for the block. The file's lock shows that the server still holds its port."""
    file = paths.state / f"web/servers/{os.getpid()}.json"
    write_atomically(file, json.dumps([options._asdict(), identity]), sync=False)
    with open(file) as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


def _foreground_servers(paths: FleetPaths) -> Iterator[tuple[ServerOptions, str]]:
    """Yield the options of each server that runs in a terminal, with the identity of its socket."""
    for file in sorted((paths.state / "web/servers").glob("*.json")):
        with contextlib.suppress(FileNotFoundError), open(file) as record:
            try:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                stored, identity = json.load(record)
                yield _options_from(stored), identity


def _sign_in(
    client: Client, options: ServerOptions, *, access: TokenAccess, listener: str, opens_browser: bool
) -> WebResult:
    """Make a link that signs a browser in, and open the user's browser with a second such link."""
    url = options.origins[0]

    def new_link() -> str:
        record = SecretRecord(
            access=access, created_at=time.time(), expires_at=time.time() + _LINK_SECONDS, listener=listener
        )
        # A browser never sends the part after `#`, so the link is in no proxy's log.
        return f"{url}/ui#login={WebSecrets(client.paths, 'link').create(record)}"

    if opens_browser:
        _open_browser(client, new_link())
    return WebResult(url=url, login_url=new_link(), installed=listener == UNIT_LISTENER)


def _open_browser(client: Client, link: str) -> None:
    """Open a link through a file that redirects to it, because a worker may be able to read a command line."""
    has_screen = client.env.get("DISPLAY") or client.env.get("WAYLAND_DISPLAY")
    preferred = client.env.get("BROWSER", "").split(":")[0]
    program = shutil.which(preferred) or (shutil.which("xdg-open") if has_screen else None)
    if program is None:
        client.on_note({"info": "no browser was found to open, so open the link yourself"})
        return
    page = Path(client.paths.state, "web/sign-in.html")
    write_atomically(page, f'<meta http-equiv="refresh" content="0; url={html.escape(link)}">', sync=False)
    nothing = subprocess.DEVNULL
    subprocess.Popen([program, page.as_uri()], stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)
