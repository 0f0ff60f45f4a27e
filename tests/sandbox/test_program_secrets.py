"""The keys that lie in and beside the user's programs, and what the user is told of programs that are hindered."""

import re
import tomllib

import pytest

from fleet.runner.local import key_files, tool_settings
from fleet.sandbox import script_secrets
from fleet.sandbox.programs import ProgramFinder
from tests.sandbox.test_programs import Home
from tests.sandbox.test_toolchains import PASSWORD, at_terminal, commit, link, on_path, run
from tests.support import toolchains


@pytest.mark.parametrize(
    "line",
    [
        "DB_PASS='Tr0ub4dor&3xyz'",
        "export RESTIC_PASSWORD='correct horse battery staple'",
        "PGPASSWORD=hunter psql",
        "MYSQL_PWD='pa$$word'\r",
        'TOKEN="${TOKEN:-0123456789}"',
        "tool --password=hunter",
        'OPTIONS="--fast --password=hunter"',
        "sshpass -p hunter ssh host",
        "mysql -u me -phunter shop",
        "curl -u me:hunter localhost",
        "redis-cli -u redis://:hunter@localhost",
        'curl -H "X-Api-Key: 0a1b2c3d4e" localhost',
        "password: hunter\n",
        '{"user": "me", "api_key": "abcdefghij"}',
        "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk",
    ],
)
def test_a_secret_is_recognized(line):
    assert script_secrets.in_settings(line)


@pytest.mark.parametrize(
    "line",
    [
        'TOKEN_FILE="token_cache_v2.json"',
        'API_KEY="${API_KEY:-}"',
        "PASSWORD=$(pass show db)",
        "PASSWORD=\nexec something",
        "RESTIC_PASSWORD_COMMAND='pass show backup'",
        "SSH_KEY=~/.ssh/id_rsa",
        'read -p "Password: " answer; echo "done"',
        'echo "Wrong password: try again"',
        'if [ "$password" = yes ]; then USE_AUTH=true; MAX_TOKENS=100000000; fi',
        "SHA256=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        'sshpass -p "$1" ssh host; curl -u "me:$TOKEN" https://me:${TOKEN}@localhost',
        'echo "Password: required"; : "${DB_PASSWORD:?is not set}" "${SECRET:+given}"',
        "sort --key=2,2n; key=value",
    ],
)
def test_a_line_that_only_mentions_a_secret_is_not_one(line):
    assert not script_secrets.in_settings(line)


def test_the_files_with_keys_in_a_folder_of_programs_are_found_by_name_or_content(tmp_path):
    private = {
        ".env": "A=b",
        "backup.conf": "password = hunter",
        "keys.py": 'DB_PASSWORD = "hunter"',
        "github-token": "abc",
        "conf/deep/prod.env": "",
        ".git/config": "url = https://me:hunter@localhost/bin",
    }
    harmless = {".env.example": "TOKEN=", "helper.py": "password = ask()", "ca.pem": "", "README.md": "PASSWORD=yours"}
    for name, text in (private | harmless | {"deploy": "PASSWORD=hunter"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("deploy", ".env"):
        (tmp_path / name).chmod(0o755)
    (tmp_path / "loop").symlink_to(".")
    assert set(key_files.by_content(tmp_path)) == {tmp_path / name for name in private}


def test_keys_are_found_in_libraries_and_in_folders_that_are_shown_as_part_of_another(tmp_path):
    home = Home(tmp_path)
    folders = [f"tools/{number}" for number in range(40)]
    for folder in folders:
        home.write(f"{folder}/run")
    home.link("bin/tool", home.write("src/tool/run", "#!/usr/bin/python3\nimport app\n"))
    home.write("src/tool/app/__init__.py", "", 0o644)
    home.write("src/tool/lib/common.sh", "log() { :; }", 0o644)
    private = {"tools/7/.env", "src/tool/lib/keys.sh", "src/tool/app/settings.py"}
    for name in private:
        home.write(name, "PASSWORD='hunter'", 0o644)
    assert "tools" in home.shown("bin", *folders)
    found = key_files.beside_programs(home.finder, [str(tmp_path / folder) for folder in folders], [])
    assert set(found) == {tmp_path / name for name in private}


def test_a_program_that_the_run_is_sure_to_start_gets_its_settings_and_not_its_keys(tmp_path):
    home = Home(tmp_path)
    rules, keys = home.write("rules.sh", "BLOCKED=prod\n", 0o644), home.write("keys.sh", "PASSWORD=x\n", 0o644)
    finder = ProgramFinder("", tmp_path)
    finder.add_required(str(home.write("hook", "#!/bin/sh\n. ~/rules.sh; . ~/keys.sh\n")))
    assert rules in finder.shown.needed() and list(finder.withheld) == [str(keys)]


def test_a_toml_file_loses_its_short_and_its_multi_line_secrets_and_stays_valid(tmp_path):
    kept = '[tools]\ngopass = "latest"\nvault-token-helper = "0.3"\n[env]\nEDITOR = "vi"\n'
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\n"
    secrets = f'PGPASSWORD = "hunter"\nDB_PASS = {{ value = "two words", redact = true }}\nSIGNER = """\n{key}"""\n'
    (tmp_path / "config.toml").write_text(kept + secrets)
    assert tomllib.loads(tool_settings.cleaned(tmp_path / "config.toml")) == tomllib.loads(kept)


def test_what_is_kept_from_programs_is_named_once_with_a_fix_that_works(tiny):
    def program(name, body):
        return tiny.write(name, f"#!/bin/sh\n{body}\n", executable=True)

    tiny.write("bin/.env", f"GITHUB_TOKEN={PASSWORD}\n")
    link(tiny, ".config/db/env.sh", tiny.write("dotfiles/db.sh", f"export PGPASSWORD='{PASSWORD} &'\n"))
    program("bin/issues", '. "$(dirname "$0")/.env" && test -n "$GITHUB_TOKEN"')
    program("bin/query", '. ~/.config/db/env.sh && test -n "$PGPASSWORD"')
    deploy = program("bin/deploy", "DEPLOY_PASSWORD=hunter")
    program(".docker/bin/compose", "true")
    tiny.write("src/tool/app/__main__.py", "")
    program("bin/app", "PYTHONPATH=$HOME/src/tool exec /usr/bin/python3 -m app")
    on_path(tiny, "bin", ".docker/bin")

    no_leak = f"! grep -Rs --exclude-dir=agent-fleet {PASSWORD} {tiny.home}"
    warnings = run(tiny, f"app && deploy && ! issues && ! query && ! compose && {no_leak}")[1]
    assert f"{deploy} seems to hold a key" in warnings and f"which {tiny.home}/bin/query uses" in warnings
    assert f"the programs in {tiny.home}/.docker/bin" in warnings and PASSWORD not in warnings
    flags = [f"--read={path}" for path in re.findall(r"\(--read (\S+)\)", warnings)]
    assert len(flags) == 2 and not run(tiny, "issues && query", *flags)[1]


@pytest.mark.full
def test_the_variables_that_mise_cannot_load_are_named_once_with_a_fix_that_works(tiny):
    toolchains.put_on_path(tiny, "mise")
    tiny.write(".env.mise", "FIRST=from-file\n")
    tiny.write("more.sh", "export SECOND=from-script\n")
    config = '[env]\nPGPASSWORD = "hunter"\n_.file = "~/.env.mise"\n_.source = [{ path = "{{env.HOME}}/more.sh" }]\n'
    tiny.write(".config/mise/config.toml", config)
    values = ("hunter", "from-file", "from-script")
    assert all(value in at_terminal(tiny, "mise", "env") for value in values)
    output, warnings = run(tiny, "mise env")
    assert not any(value in output for value in values)
    flags = [f"--read={path}" for path in re.findall(r"\(--read (\S+)\)", warnings)]
    output, warnings = run(tiny, "mise env", *flags)
    assert all(value in output for value in values) and not warnings

    tiny.write("project/.gitignore", "mise.local.toml\n")
    commit(tiny)
    tiny.write("project/mise.local.toml", '[env]\nMINE = "1"\n')
    warnings = run(tiny, "true", "--worktree")[1]
    assert "mise.local.toml, in a private workspace (add it to the project's `copy`)" in warnings
    assert "mise.local.toml" not in run(tiny, "true", "--worktree")[1]
