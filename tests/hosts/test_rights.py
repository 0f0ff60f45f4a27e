"""Every way of starting workers takes `--host`, and no controller gains a right by choosing a host."""

import os

import pytest

from fleet.acp_server.loading import check_may_load
from fleet.config.keys import Project
from fleet.errors import FleetError
from fleet.hosts import registry
from fleet.launch import checkouts
from fleet.launch.caller_setup import bounds
from fleet.model.launch import Checkout, Grants, Placement
from fleet.model.worker import Reservation
from fleet.model.workspace import Workspace
from fleet.sandbox import remote_grants
from fleet.sandbox.grants import GrantRequest
from fleet.settings.load import load
from fleet.workspaces import sandboxed
from tests.support.records import LAUNCH
from tests.support.roles import give
from tests.support.steps import configure


@pytest.fixture
def fleet(services):
    """Return a user with two hosts that exist only in the list of hosts."""
    services.paths.state.mkdir(parents=True, exist_ok=True)
    for name, labels in (("one", ["big"]), ("two", ["big", "gpu"])):
        known = {"labels": labels, "harnesses": {"tiny": "tiny_agent.py"}, "memory_mb": 8192}
        registry.save(services.paths, registry.Host(name=name, target=name, fleet_id="f1", home="/home/far", **known))
    return services


def add_remote_controller(fleet, *, placement=None, **launch):
    """Store a controller `boss` that runs on the host `one`, and return its folder as that host names it."""
    root = fleet.paths.workspaces / "0123456789ab" / "project"
    root.mkdir(parents=True)
    source = {"source": str(fleet.repo), "repository": str(fleet.repo / ".git"), "base": "HEAD", "target": None}
    checkout = Checkout(id="0123456789ab", owner="boss", root=str(root), branch="boss", is_remote=True, **source)
    checkouts.checkout_file(fleet.paths, checkout.id).write_text(checkout.model_dump_json())
    place = {"cwd": str(root), "checkout": checkout, "placement": placement or Placement(labels=["big"])}
    worker = fleet.add_worker("boss", scope="cluster_controller", **place, **launch).worker
    rights = {"permission_profile": worker.launch.permission_profile, "network": "open"}
    fleet.store.workspaces.save(Workspace(id=checkout.id, checkout=checkout, made_at=0, bases=[], host="one", **rights))
    with fleet.core.records.workers.changing(worker):
        worker.host, worker.reservation = "one", Reservation(run_id=worker.run_id, host="one")
    return f"{registry.read_all(fleet.paths)['one'].layout.state}/workspaces/0123456789ab/project"


def launch_of(fleet, *flags, worker="boss"):
    """Have a worker spawn another, and return the new worker's launch."""
    return fleet.store.worker(fleet.ok("spawn", *flags, worker=worker)["worker"]["id"]).launch


def refusal(fleet, *flags):
    error = fleet.fails("spawn", *flags, worker="boss")["error"]
    assert error["code"] == "forbidden", error
    return error["message"]


@pytest.mark.parametrize(
    "words",
    [
        ["pipeline", "run", "--stages=builder", "Work."],
        ["task", "drain"],
        ["boss", "create", "Work."],
        ["schedule", "add", "nightly", "daily", "Work.", "--role=builder"],
        ["schedule", "add", "nightly", "daily", "--drain"],
        ["run", "--best-of=tiny,tiny", "Work."],
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_a_job_that_no_host_could_take_is_refused_before_it_starts(fleet, words):
    fleet.ok("boss", "setup", "--apply", "--harness=tiny")
    assert "there is no host 'three'" in fleet.fails(*words, "--host=three")["error"]["message"]
    assert "one lacks the label gpu" in fleet.fails(*words, "--host=one", "--host-label=gpu")["error"]["message"]
    assert not list(fleet.store.jobs.all())


def test_a_message_that_is_sent_on_a_schedule_has_no_host(fleet):
    error = fleet.fails("schedule", "add", "nightly", "daily", "Hello.", "--to=api", "--host=one", status=2)["error"]
    assert error["message"].startswith("--host has no effect")


def test_a_declared_worker_runs_at_home_unless_its_own_entry_names_a_host(fleet):
    declared = {"near": {"cwd": str(fleet.repo)}, "far": {"cwd": str(fleet.repo), "hostLabels": ["gpu"]}}
    configure(fleet, hosts={"default": "auto"}, workers=declared)
    fleet.ok("list")
    near, far = fleet.store.worker("near").launch, fleet.store.worker("far").launch
    assert (near.placement, near.checkout) == (None, None)
    assert far.placement == Placement(labels=["gpu"]) and far.checkout.is_remote
    configure(fleet, workers=declared | {"far": {"cwd": str(fleet.repo), "host": "one"}})
    assert "far was spawned with another host" in fleet.cli("list").stderr


def test_an_editor_loads_only_a_live_worker_that_runs_where_its_flags_say(fleet):
    add_remote_controller(fleet)
    fleet.add_worker("near")

    def load(worker_id, **flags):
        fleet.run(check_may_load(None, fleet.status(worker_id), flags=flags, folder=str(fleet.repo)))

    load("near", host="home")
    load("boss", host="one", hostLabel=["big"])
    for worker_id, flags in (("near", {"host": "auto"}), ("boss", {"host": "two"}), ("boss", {"hostLabel": ["gpu"]})):
        with pytest.raises(FleetError, match="--host or --host-label does not ask for"):
            load(worker_id, **flags)


def test_a_sandboxed_controller_at_home_may_use_only_the_hosts_that_the_config_makes_the_default(fleet):
    (fleet.home / "data").mkdir()
    fleet.add_worker("boss", scope="project_controller", grants=Grants(read=[str(fleet.home / "data")]))
    assert "a worker on the host one" in refusal(fleet, "--host=one")
    configure(fleet, hosts={"default": "one"})
    first = launch_of(fleet)
    assert first.placement == Placement(host="one")
    assert launch_of(fleet, f"--cwd={first.cwd}").checkout == first.checkout
    assert "a worker on the host two" in refusal(fleet, "--host=two")
    # Its own grant is of a folder at home, and the same path on a host is another folder.
    assert launch_of(fleet, f"--read={fleet.home}/data").placement is None
    assert "a worker on the host one" in refusal(fleet, "--host=one", f"--read={fleet.home}/data")


def test_a_remote_controller_s_workers_keep_to_its_own_placement(fleet):
    add_remote_controller(fleet, grants=Grants(read=["/srv/data"]))
    assert launch_of(fleet).placement == Placement(labels=["big"])
    assert launch_of(fleet, "--worktree", "--host-label=gpu").placement == Placement(labels=["big", "gpu"])
    assert launch_of(fleet, "--worktree", "--read=/srv/data/a").placement == Placement(host="one", labels=["big"])
    assert "the host two" in refusal(fleet, "--worktree", "--host=two", "--read=/srv/data")
    assert "reading /srv/data/../other" in refusal(fleet, "--read=/srv/data/../other")
    assert "writing /srv/data" in refusal(fleet, "--write=/srv/data")
    assert "a worker at home" in refusal(fleet, "--host=home")


@pytest.mark.parametrize("profile", ["builder-restricted", "trusted"])
def test_a_remote_controller_names_no_folder_and_no_variable_of_the_home_s(fleet, profile):
    fleet.env["HOME_SECRET"] = "only-at-home"
    give(fleet, "keyed", env={"TOKEN": "only-at-home"})
    other = fleet.make_repo("other")
    own_folder = add_remote_controller(fleet, permission_profile=profile, hardened=profile != "trusted")
    for folder in (other, fleet.repo, fleet.home / "missing", "~", f"{own_folder}/../../../../../../../.."):
        assert f"reading {folder}" in refusal(fleet, f"--cwd={folder}")
    assert "the variable HOME_SECRET" in refusal(fleet, "--env=HOME_SECRET")
    assert "the variables of the role keyed" in refusal(fleet, "--role=keyed")
    starting_folder = fleet.store.worker("boss").launch.cwd
    assert launch_of(fleet, f"--cwd={own_folder}").cwd == starting_folder
    made_up = fleet.ok("spawn", worker="boss", cwd=other)["worker"]["id"]
    assert fleet.store.worker(made_up).launch.cwd == starting_folder


def test_a_remote_controller_without_a_sandbox_stays_on_its_own_host(fleet):
    add_remote_controller(fleet, permission_profile="trusted", hardened=False)
    assert launch_of(fleet, "--worktree").placement.host == "one"
    assert "the host two" in refusal(fleet, "--worktree", "--host=two")


def test_each_host_has_its_own_usage_limits(fleet):
    add_remote_controller(fleet)
    on_one, at_home = fleet.store.worker("boss"), fleet.add_worker("near").worker
    on_two = on_one.model_copy(update={"host": "two", "reservation": None})
    assert len({on_one.account_key, on_two.account_key, at_home.account_key}) == 3


def test_the_home_keeps_a_remote_worker_s_paths_as_written_and_refuses_relative_ones(tmp_path):
    of_project = GrantRequest(Project(read=["~/models", "../shared"]), tmp_path, "projects.p.")
    by_flags = GrantRequest(Project(write=["/srv//cache/./x/.."], sockets=["unix:///run/db.sock"]), tmp_path)
    granted = remote_grants.plan_at_home([of_project, by_flags], {}, is_sandboxed=True)
    assert granted.grants == Grants(read=["~/models"], write=["/srv/cache"], sockets=["/run/db.sock"])
    assert granted.optional_paths == ("~/models",) and "'../shared' is left out" in granted.warnings[0]
    for written in ("data", "", "~/../other", "~other"):
        with pytest.raises(FleetError, match="not a full path on the worker's host"):
            asked = Project().model_copy(update={"read": [written]})
            remote_grants.plan_at_home([GrantRequest(asked, tmp_path)], {}, is_sandboxed=True)


def test_a_host_checks_each_granted_path_against_its_own_files(services):
    for name in ("data/file", "private/file", ".ssh/id_ed25519"):
        services.write(name, "x")
    os.symlink(services.home / "private", services.home / "data/link")
    hidden = bounds(
        load(services.paths.config, services.env).permission("builder-restricted"), services.env, services.paths
    )

    def check(path, *, required=True):
        launch = LAUNCH.model_copy(update={"cwd": str(services.repo), "grants": Grants(read=[path])})
        return remote_grants.check_on_host(launch, hidden, services.env, required=[path] if required else [])

    assert check("~/data").grants.read == [str(services.home / "data")]
    assert check("~/gone", required=False).warnings == ["granted read: '~/gone' does not exist"]
    for path, why in (("~/gone", "does not exist"), ("~/.ssh", "cannot let"), ("~/data/link/file", "is a link")):
        with pytest.raises(FleetError, match=why):
            check(path)


def test_a_remote_controller_cannot_have_the_home_send_it_a_key_in_a_launch_profile(fleet):
    keyed = {"harness": "tiny", "env": {"PROVIDER_API_KEY": "sk-only-at-home-0123456789"}}
    configure(fleet, profiles={"keyed": keyed, "plain": {"harness": "tiny", "env": {"COLOUR": "red"}}})
    add_remote_controller(fleet)
    assert "the variables of the launch profile keyed" in refusal(fleet, "--profile=keyed")
    assert launch_of(fleet, "--profile=plain").profile == "plain"


def test_a_remote_controller_cannot_have_a_landing_run_its_command_at_home(fleet):
    add_remote_controller(fleet)
    fleet.ok("spawn", "--id=child", "--worktree", worker="boss")
    error = fleet.fails("land", "child", "--check=id", worker="boss")["error"]
    assert (error["code"], "--check" in error["message"]) == ("forbidden", True)


def test_a_check_on_another_machine_gets_no_path_or_loopback_port_of_the_worker_s():
    hosts = ["localhost:5432", "127.0.0.1:80", "[::1]:80", "example.com", "example.com:8080"]
    granted = Project.model_construct(read=["/data"], sockets=["/run/db"], allow_hosts=hosts, env=["A=1"])
    kept = sandboxed.for_another_machine(granted)
    assert (kept.read, kept.sockets, kept.allow_hosts, kept.env) == ([], [], hosts[3:], ["A=1"])
