"""Joins test machines to a fleet with Nomad's own functions, which is much quicker than installing with `host add`.

The test calls `add_host`, which runs this module on each machine. A host then runs the checkout's code.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from fleet.errors import FleetError
from fleet.hosts import registry
from fleet.hosts.build import build_id
from fleet.hosts.nomad import client, program, server, team
from fleet.hosts.nomad.cluster import Cluster
from fleet.paths import FleetPaths
from fleet.settings.load import load
from fleet.systemd.manager import SystemdClient


def on(machine, step, *, env=None, **arguments):
    """Run one of the steps below on a machine, and return its result."""
    return json.loads(machine.run(sys.executable, __file__, step, json.dumps(arguments), env=env).stdout)


def prepare_runner(home, machine, **fields):
    """Give a host its launcher and its environment, and return its record."""
    host = registry.Host(
        name=machine.name,
        target=machine.name,
        fleet_id=registry.fleet_id(home.paths),
        home=str(machine.home),
        harnesses={"tiny": "tiny_agent.py"},
        build=build_id(),
        uid=int(machine.run("id", "-u").stdout),
        **{"memory_mb": 1024, **fields},
    )
    launcher = f'#!/bin/sh\nexec {sys.executable} -P -m fleet.host_runner {host.home} {host.fleet_id} "$@"\n'
    machine.write(str(host.layout.launcher), launcher, executable=True)
    machine.write(str(host.layout.environment_file), machine.env)
    return host


def add_host(home, machine, **fields):
    """Add a host with a client of the fleet's own server. The next daemon connects to it."""
    host = prepare_runner(home, machine, **fields)
    keys = on(home.machine, "install_server", name=host.name)
    host.node_id = keys["node_id"]
    host.nomad_port = on(machine, "install_client", host=host.model_dump(), keys=keys)
    registry.save(home.paths, host)
    return host


def nomad(home, *arguments, **options):
    """Run Nomad's own command line at home, as the operator of the fleet's server."""
    access = server.access(home.paths)
    env = {
        "NOMAD_ADDR": access.address,
        "NOMAD_CACERT": access.ca_cert,
        "NOMAD_CLIENT_CERT": access.client_cert,
        "NOMAD_CLIENT_KEY": access.client_cert,
        "NOMAD_TOKEN": access.token,
    }
    return home.machine.run("nomad", *arguments, env=env, **options).stdout


def _paths():
    return FleetPaths.from_environment(os.environ)


def _config():
    return load(_paths().config, os.environ).config


async def _systemd():
    return await SystemdClient.connect(Path(os.environ["XDG_RUNTIME_DIR"]))


async def install_server(name):
    await server.install(_paths(), program.find(os.environ), await _systemd())
    return server.client_keys(_paths(), name).model_dump()


async def install_client(host, keys):
    host = registry.Host(**host)
    host.nomad_port = client.choose_port(host.layout)
    await client.install(host, client.ClientKeys(**keys), program.find(os.environ), await _systemd())
    return host.nomad_port


async def until_ready():
    for host in registry.read_all(_paths()).values():
        await Cluster(_paths(), _config()).until_ready(host)


async def remove_server():
    await server.remove(_paths(), await _systemd())


async def remove_client(host):
    await client.remove(registry.Host(**host).layout, await _systemd())


async def set_eligible(name, is_eligible):
    await Cluster(_paths(), _config()).set_eligible(registry.read_all(_paths())[name], is_eligible)


async def forget(name):
    await Cluster(_paths(), _config()).forget(registry.read_all(_paths())[name])


async def describe_machine():
    return team.describe_machine().model_dump()


async def join(host, facts, node=None):
    """Return the id of a host's node in a team's cluster, or the error that refuses it."""
    try:
        arguments = (registry.Host(**host), team.MachineFacts(**facts))
        return await team.join(_paths(), _config(), os.environ, *arguments, node=node)
    except FleetError as error:
        return error.to_json()["error"]


async def nodes():
    states = await Cluster(_paths(), _config()).nodes(registry.read_all(_paths()).values())
    return {name: state._asdict() for name, state in states.items()}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](**json.loads(sys.argv[2])))))
