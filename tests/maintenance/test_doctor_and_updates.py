import shutil
import subprocess
import sys

import pytest

from tests.support.isolate import CHECKOUT
from tests.support.user import HARNESS_BIN, TOOLS, eventually, is_gone, systemctl


@pytest.fixture
def claude_alone(user):
    (user.home / "bin").mkdir()
    (user.home / "bin/claude").symlink_to(HARNESS_BIN / "claude")
    user.env["PATH"] = f"{user.home}/bin:/usr/bin"


def statuses(result):
    return {check["name"]: check["status"] for check in result["checks"]}


def test_doctor_starts_each_sandbox_and_changes_nothing(user, model, claude_alone):
    before = sorted(user.home.rglob("*"))
    result = user.ok("doctor")
    expected = ["user manager", "bus", "systemd", "config", "database", "units", "claude", "AppArmor"]
    expected += [f"permission profile {name}" for name in ("builder-restricted", "review-readonly", "trusted")]
    assert {statuses(result)[name] for name in expected} == {"ok"}
    assert statuses(result)["lingering"] == "warning" and "sudo loginctl enable-linger" in result["rootCommands"]
    assert sorted(user.home.rglob("*")) == before and model.requests == []


@pytest.mark.full
def test_doctor_goes_on_past_a_broken_config_a_damaged_database_and_a_missing_login(user, claude_alone):
    user.write(".config/agent-fleet/config.yaml", "defaultHarnes: pi")
    user.write(user.paths.database, "not a database" * 100)
    del user.env["ANTHROPIC_API_KEY"]
    found = statuses(user.fails("doctor"))
    assert [found[name] for name in ("config", "database", "claude")] == ["failure", "failure", "warning"]
    assert found["permission profile trusted"] == "ok"
    user.env["XDG_RUNTIME_DIR"] = str(user.repo)
    done = user.cli("doctor")
    assert done.returncode == 1 and "failure  user manager" in done.stdout and "export XDG_RUNTIME_DIR" in done.stdout
    del user.env["XDG_RUNTIME_DIR"]


@pytest.mark.full
def test_doctor_finds_a_unit_without_a_record_and_fix_stops_it(user, claude_alone):
    unit = user.paths.worker_unit("stray", "0123456789ab")
    subprocess.run(["systemd-run", "--user", f"--unit={unit}", "sleep", "600"], check=True)
    assert statuses(user.ok("doctor"))["units"] == "warning" and systemctl("is-active", unit)
    assert "units" in user.ok("doctor", "--fix")["fixed"]
    eventually(lambda: user.units() == [])


@pytest.mark.full
def test_offline_the_latest_version_is_unknown_and_an_update_keeps_its_source(user):
    native = user.write(".local/share/claude/versions/9", '#!/bin/sh\necho 9.0.1 "$@" | tee ~/ran', executable=True)
    unknown = user.write("bin/pi", "#!/bin/sh\necho 1.10.0", executable=True)
    (user.home / "bin/claude").symlink_to(native)
    user.env["PATH"] = f"{unknown.parent}:{user.env['PATH']}"
    found = {each["name"]: each for each in user.ok("versions")["versions"]}
    assert [found[name]["source"] for name in ("claude", "codex", "pi")] == ["native", "npm", "unknown"]
    assert (found["claude"]["version"], found["codex"]["version"], found["codex"]["status"]) == (
        "9.0.1",
        "0.177.3",
        "unknown",
    )

    codex, pi = user.ok("update", "codex", "pi")["updates"]
    assert codex["commands"] == [f"npm install --prefix {(TOOLS / 'harnesses').resolve()} @openai/codex@latest"]
    assert (pi["status"], pi["commands"]) == ("refused", [])
    user.ok("update", "claude", "--execute")
    assert (user.home / "ran").read_text() == "9.0.1 update\n"


@pytest.mark.full
@pytest.mark.parametrize("kind", ["git address", "checkout", "wheel"])
def test_an_update_from_a_local_source(user, kind):
    origin, clone, venv = user.home / "origin", user.home / "clone", user.home / "venv"
    shutil.copytree(CHECKOUT, origin, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    user.env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": f"{TOOLS}/wheels", "PATH": f"{user.home}/bin:/usr/bin"}
    user.write(".config/uv/uv.toml", "no-index = true")
    (user.home / "bin").mkdir()
    (user.home / "bin/uv").symlink_to(TOOLS / "venv/bin/uv")

    def uv(*arguments):
        subprocess.run(["uv", *arguments], env=user.env, cwd=user.home, check=True)

    def release(words):
        (origin / "fleet/__init__.py").write_text(f'"""{words}"""\n\n__version__ = "0.1.0"\n')
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", words]):
            user.git(*arguments, cwd=origin)
        if kind == "wheel":
            uv("build", "--wheel", origin, "--out-dir=dist", f"--python={venv}")

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    release("The first release.")
    user.git("clone", origin, clone)
    wheel = user.home / "dist/agent_fleet-0.1.0-py3-none-any.whl"
    uv(
        "pip",
        "install",
        f"--python={venv}",
        {"git address": f"git+file://{origin}", "checkout": clone, "wheel": wheel}[kind],
    )
    user.program = [venv / "bin/agent_fleet"]

    def status():
        return user.ok("versions")["versions"][0]["status"]

    assert status() == ("unknown" if kind == "wheel" else "current")
    release("The second release.")
    assert status() == ("unknown" if kind == "wheel" else "differs")
    if kind == "checkout":
        (clone / "README.md").write_text("Changed.")
        assert "uncommitted" in user.fails("update", "--execute")["updates"][0]["reason"]
        user.git("checkout", "README.md", cwd=clone)
    user.ok("update")
    assert "The first release." in user.cli("--help").stdout
    if kind == "wheel":
        user.ok("list")
        old_daemon = user.daemon().pid
    assert "warning" not in user.cli("update", "--execute").stderr
    if kind == "wheel":
        assert is_gone(old_daemon) and user.daemon().pid != old_daemon
    else:
        assert not user.paths.state.exists()
    assert "The second release." in user.cli("--help").stdout

    if kind == "checkout":
        user.git("checkout", "--detach", cwd=clone)
    elif kind == "git address":
        user.git("tag", "v1", cwd=origin)
        uv("pip", "install", f"--python={venv}", "--reinstall-package=agent-fleet", f"git+file://{origin}@v1")
    assert kind == "wheel" or "pinned" in user.fails("update", "--execute")["updates"][0]["reason"]


def test_bash_completes_commands_flags_values_and_worker_ids(user):
    user.ok("spawn", "--id=api-builder", "--harness=claude")
    user.ok("shutdown")

    def completed(*words):
        script = """eval "$("$0" completion bash)"; COMP_WORDS=("$0" "$@"); COMP_CWORD=$#
            _agent_fleet "$0"; echo "${COMPREPLY[*]}"
        """
        return subprocess.check_output(["bash", "-c", script, *user.program, *words], env=user.env, text=True).split()

    assert completed("st") == ["status", "stop"] and completed("config", "v") == ["validate"]
    assert completed("stop", "") == completed("ask", "ap") == completed("run", "--id", "a") == ["api-builder"]
    assert completed("run", "--per") == ["--permission-profile"] and completed("run", "--role", "adv") == ["advisor"]
    assert "describe" not in completed("d") and completed("ask", "api-builder", "") == []
    assert not (user.paths.state / "owner.json").exists()
