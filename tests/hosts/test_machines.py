"""The test machines themselves keep the promises that the tests of several hosts rely on."""

import signal

import pytest

from tests.support.apis import Say
from tests.support.user import OUR_PROGRAM, eventually

pytestmark = pytest.mark.full


def ssh(home, *words, **options):
    return home.machine.run("ssh", *words, **options)


def test_ssh_gives_a_bare_session_and_the_profile_gives_the_rest(machines, home, host1):
    bare = ssh(home, "host1", 'echo "$(hostname) $HOME $PATH [$XDG_RUNTIME_DIR$SCRIPTED_KEY]"').stdout
    assert bare == "host1 /home/fleet /usr/local/bin:/usr/bin:/bin []\n"
    login = ssh(home, "host1", "bash -lc 'command -v nomad claude tiny_agent.py; echo $SCRIPTED_KEY'").stdout.split()
    assert len(login) == 4
    assert login[-1] == machines.key_of("host1")
    assert "CapEff:\t0000000000000000" in ssh(home, "host1", "cat /proc/self/status").stdout
    assert ssh(home, "-tt", "host1", "tty").stdout.startswith("/dev/pts/")


def test_no_machine_sees_the_files_of_another(machines, home, host1):
    other = machines.add_host(home="/home/other")
    for machine in machines:
        machine.write(f"/tmp/of-{machine.name}", "")
    for machine in machines:
        seen = machine.run("sh", "-c", "ls -d /tmp/of-* /home/user-* /home/fleet /home/other /home/mach*", check=False)
        assert set(seen.stdout.split()) == {f"/tmp/of-{machine.name}", str(machine.home)}
    assert ssh(home, other.name, "pwd").stdout == "/home/other\n"


def test_a_link_can_be_cut_healed_and_delayed(home, host1):
    host1.cut()
    assert "timed out" in ssh(home, "-o", "ConnectTimeout=1", "host1", "true", check=False).stderr
    host1.delay(20)
    assert ssh(home, "-o", "ConnectTimeout=1", "host1", "true", check=False).returncode == 255
    host1.heal()
    eventually(lambda: ssh(home, "host1", "true", check=False).returncode == 0)
    assert ssh(home, "host1", "cat", stdin="x" * 3_000_000).stdout == "x" * 3_000_000
    host1.delay(0)
    ssh(home, "host1", "true")


def test_a_power_cut_ends_everything_and_a_boot_starts_enabled_units(home, host1):
    unit = "[Service]\nExecStart=sh -c 'echo started; exec sleep 999'\n[Install]\nWantedBy=default.target\n"
    host1.write(".config/systemd/user/lasting.service", unit)
    host1.systemctl("enable", "--now", "lasting.service")
    eventually(lambda: "sh: started" in host1.logs()["systemd, sshd and units"])
    first, session = host1.main_process("lasting.service"), host1.start("sleep", "999")
    eventually(lambda: host1.session_processes(containing="sleep 999"))
    host1.write("/tmp/lost", "")
    host1.kill()
    assert not first.is_running()
    session.communicate()
    assert session.returncode in (-signal.SIGKILL, 1, 255)
    assert host1.run("true", check=False).returncode == 255
    host1.boot()
    eventually(lambda: host1.processes("lasting.service", containing="sleep"))
    assert not host1.path("/tmp/lost").exists()
    assert ssh(home, "host1", "ls .config/systemd/user/*.service").stdout.endswith("lasting.service\n")


def test_workers_run_on_each_machine_and_the_model_knows_the_caller(machines, model, home, host1):
    home.ok("spawn", "--id=one", "shell hostname")
    assert home.ok("ask", "one", "shell hostname")["reply"].strip() == "home"
    assert len(home.units()) == 1
    assert "fleet.daemon" in " ".join(home.daemon().cmdline())
    host1.cut()
    host1.run("git", "init", "-q", "project")
    done = host1.run(OUR_PROGRAM, "run", "--harness=claude", model.script(Say("from afar")), cwd="project")
    assert "from afar" in done.stdout
    assert {(machines.caller(request), request.key) for request in model.requests} == {
        (host1, machines.key_of("host1"))
    }
