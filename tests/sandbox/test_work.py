"""Ordinary work, with the real tools and registries of the test's own."""

import glob
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import Site
from tests.support.steps import attempts, shell
from tests.support.user import TOOLS, eventually

SEALED = "--permission-profile=builder-sealed"


@pytest.fixture
def registry():
    with Site() as server:
        yield server


def works(user, command, *flags, **options):
    status, output = shell(user, command, *flags, **options)
    assert status == 0, output
    return output


def test_toolchains_under_the_home_run_and_cannot_be_changed(tiny):
    node = shutil.copytree(TOOLS / "node", tiny.home / ".nvm/versions/node/v22", symlinks=True)
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", tiny.home / ".pyenv/versions/3"], check=True)
    # As the shims of pyenv and rustup do, these find the real program through a folder that is not on the PATH.
    tiny.write(".pyenv/shims/python", f'#!/bin/sh\nexec {tiny.home}/.pyenv/versions/3/bin/python "$@"', executable=True)
    tiny.write(".cargo/bin/cargo", '#!/bin/sh\nexec "$HOME/.rustup/toolchains/stable/bin/cargo"', executable=True)
    tiny.write(".rustup/toolchains/stable/bin/cargo", "#!/bin/sh\n", executable=True)
    tool = tiny.write(".local/share/uv/tools/tool/bin/tool", "#!/bin/sh\n", executable=True)
    (tiny.write(".local/bin/.keep", "").parent / "tool").symlink_to(tool)
    folders = [node / "bin", *(tiny.home / name for name in (".pyenv/shims", ".cargo/bin", ".local/bin"))]
    tiny.env["PATH"] = ":".join([*map(str, folders), tiny.env["PATH"]])
    commands = {
        "nvm": f"node -p process.execPath | grep {node} && npm --version && npx --version",
        "pyenv": "python -c 'import sys; print(sys.prefix)' | grep .pyenv",
        "cargo": "cargo",
        "uv-tool": "tool && ~/.local/bin/tool",
    }
    assert attempts(tiny, {**commands, "change": f"touch {node}/bin/node || touch {tool}"}) == {*commands}


def test_uv_sync_and_pytest_from_the_user_s_registry_and_then_from_the_cache(user, registry):
    registry.add_wheels(TOOLS / "wheels")
    shutil.copy(Path(sys.executable).with_name("uv"), user.write(".local/bin/.keep", "").parent)
    user.env["PATH"] = f"{user.home}/.local/bin:{user.env['PATH']}"
    user.write(".config/uv/uv.toml", f'index-url = "{registry.url.replace("//", "//me:t0ken-of-mine@")}/simple"\n')
    project = '[project]\nname = "sample"\nversion = "1"\ndependencies = ["pytest"]\n'
    user.write("project/pyproject.toml", f"{project}[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n")
    test = "import subprocess\ndef test_git(tmp_path):\n    subprocess.run(['git', 'init'], cwd=tmp_path, check=True)\n"
    user.write("project/test_sample.py", test)
    assert "1 passed" in works(user, "uv sync && uv run pytest && ! grep -r t0ken ~/.config/uv/*", SEALED)
    downloads = registry.downloads()
    assert downloads and all(headers["authorization"] for *_, headers in registry.requests)

    assert "1 passed" in works(user, ".venv/bin/pytest", "--permission-profile=review-offline")
    shutil.rmtree(user.repo / ".venv")
    assert "1 passed" in works(user, "uv sync && uv run pytest", SEALED)
    assert registry.downloads() == downloads and not (user.home / ".cache/uv").exists()


@pytest.mark.parametrize("install", ["npm install --no-audit", "pnpm install"])
@pytest.mark.full
def test_a_node_project_installs_and_tests_and_then_comes_from_the_cache(user, registry, install):
    registry.add_npm_package("answer", "module.exports = 42")
    user.write(".npmrc", f"registry={registry.url}/\n//127.0.0.1:{registry.port}/:_authToken=t0ken-of-mine\n")
    scripts = {"test": "node -e \"console.log('it is', require('answer'))\""}
    user.write("project/package.json", {"name": "sample", "scripts": scripts, "dependencies": {"answer": "1.0.0"}})
    for _ in range(2):
        assert "it is 42" in works(user, f"{install} && npm test", SEALED)
        assert len(registry.downloads()) == 1
        shutil.rmtree(user.repo / "node_modules")
    assert all(headers["authorization"] for _, path, headers in registry.requests if "answer" in path)
    assert not (user.repo / ".pnpm-store").exists()

    other = user.make_repo("other")
    shutil.copy(user.repo / "package.json", other)
    works(user, install, SEALED, cwd=other)
    assert len(registry.downloads()) == 2


@pytest.mark.full
def test_cargo_builds_from_the_user_s_registry_and_then_in_a_read_only_workspace(user, registry):
    registry.add_crate("answer", "pub const IT: u8 = 42;")
    user.env["PATH"] = f"{TOOLS}/rust/bin:{user.env['PATH']}"
    mirror = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{registry.url}/index/"\n'
    user.write(".cargo/config.toml", mirror)
    user.write("project/Cargo.toml", '[package]\nname = "sample"\nedition = "2021"\n[dependencies]\nanswer = "1"\n')
    user.write("project/src/main.rs", 'fn main() { println!("it is {}", answer::IT) }')
    assert "it is 42" in works(user, "cargo run", SEALED)
    assert "it is 42" in works(user, "cargo run --offline", "--permission-profile=review-offline")
    assert len(registry.downloads()) == 1


@pytest.mark.full
def test_postgresql_on_the_host_s_loopback_and_one_of_the_worker_s_own(user):
    user.env["PATH"] += f":{glob.glob('/usr/lib/postgresql/*/bin')[0]}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    subprocess.run(["initdb", "-N", "-U", "me", user.home / "db"], env=user.env, check=True, capture_output=True)
    command = ["postgres", "-D", user.home / "db", "-p", str(port), "-k", user.home]
    query = f"psql -h localhost -p {port} -U me -Atc 'select 6 * 7' postgres"
    with subprocess.Popen(command, env=user.env, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: not subprocess.run(query, shell=True, env=user.env, capture_output=True).returncode)
            assert works(user, query) == works(user, query, SEALED, f"--allow-host=127.0.0.1:{port}") == "42\n"
            own = f"initdb -N -U me /tmp/db && pg_ctl -D /tmp/db -o '-p {port} -k /tmp' -l /tmp/log start && {query}"
            assert works(user, f"! {query} && {own}", SEALED).endswith("\n42\n")
        finally:
            server.terminate()


@pytest.mark.full
def test_chromium_saves_a_screenshot_in_a_read_only_worker_s_artifact_folder(user, registry):
    registry.pages["/page"] = b"<h1>Hello</h1>"
    browser = 'chromium --headless --disable-background-networking --screenshot="$AGENT_FLEET_ARTIFACTS/page.png"'
    command = f'{browser} {registry.url}/page && touch "$AGENT_FLEET_CACHE/mine"'
    works(user, command, "--id=w1", "--permission-profile=review-readonly")
    worker = user.status("w1")
    assert Path(worker["artifactFolder"], "page.png").read_bytes().startswith(b"\x89PNG")
    assert Path(worker["cacheFolder"], "mine").exists() and "/page" in [path for _, path, _ in registry.requests]
