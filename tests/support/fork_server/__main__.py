"""Loads the daemon's code once, and forks a daemon for each unit that asks. Its argument is the socket to listen on."""

import gc
import importlib
import marshal
import os
import runpy
import socket
import sys
import time

from pydantic import BaseModel

from fleet.config.syntax import shipped
from fleet.entry_points import UnitModule
from fleet.manifest import COMMANDS
from fleet.paths import PACKAGE, data_folder
from fleet.settings import load as settings
from fleet.systemd import cgroups

MOST_FILE_DESCRIPTORS = 16


def load_daemon():
    """Do the work that is the same in every daemon: import its modules, build its models and read its data files."""
    importlib.import_module("fleet.daemon.daemon")
    for command in COMMANDS.values():
        if command.where != "here":
            importlib.import_module(command.module)
    for file in PACKAGE.glob("drivers/*/setup.py"):
        importlib.import_module(f"fleet.drivers.{file.parent.name}.setup")
    build_models(BaseModel)
    for folder in ("harnesses", "permissions"):
        for file in data_folder(folder).glob("shared/*.yaml"):
            shipped(folder, f"shared/{file.stem}")
    settings.defaults()


def build_models(base):
    """Build the validators of a model's subclasses, which pydantic would otherwise build at their first use."""
    for model in base.__subclasses__():
        model.model_rebuild(raise_errors=False)
        build_models(model)


def fork_for_each_connection(path):
    """Accept connections for ever. Only a fork returns, with the connection of the unit that asked for it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
        while True:
            connection, _ = listener.accept()
            if os.fork() == 0:
                become_child_of_manager()
                return connection
            connection.close()
            os.wait()


def become_child_of_manager():
    """Fork again and let the parent exit, since systemd learns the exit status only of its own children."""
    parent = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == parent:
        time.sleep(0.001)


def take_over_unit(connection):
    """Take the place of the unit's process at the other end. Exit if systemd has stopped that process meanwhile."""
    message, descriptors, _, _ = socket.recv_fds(connection, 2**16, MOST_FILE_DESCRIPTORS)
    try:
        identity = marshal.loads(message)
        (cgroups.folder(identity["cgroup"]) / "cgroup.procs").write_text("0")
        connection.send(b"%d" % os.getpid())
        if not connection.recv(8):
            raise EOFError
    except (EOFError, OSError):
        os._exit(0)
    connection.close()
    # The received numbers ascend, and each is above its target, so none is overwritten before it has been copied.
    for target, received in enumerate(descriptors):
        os.dup2(received, target)
        os.close(received)
    os.setsid()
    os.chdir(identity["folder"])
    os.umask(identity["umask"])
    os.environ.clear()
    os.environ.update(identity["environment"], LISTEN_PID=str(os.getpid()))
    sys.argv[1:] = identity["arguments"]


gc.disable()
load_daemon()
gc.collect()
gc.freeze()  # A collection in a fork would otherwise copy every page that holds an object.
take_over_unit(fork_for_each_connection(sys.argv[1]))
runpy.run_module(UnitModule.DAEMON, run_name="__main__")
