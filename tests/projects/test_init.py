"""What `init` proposes for a project's lock files."""

import pytest

from fleet.config.yaml_reader import load_yaml
from tests.support.projects import SETTINGS, add_files

SCRIPTS = {"scripts": {"test": "vitest", "lint": "eslint .", "dev": "vite"}}
LOCKED_PYTEST = '[[package]]\nname = "pytest"\n'
VENV = "python3 -m venv .venv"
PIP = ".venv/bin/python -m pip install"


def proposal(user, **options):
    settings = load_yaml(user.ok("init", **options)["text"]) or {}
    return settings.get("setup", []), settings.get("integration", {}).get("checks", [])


@pytest.mark.parametrize(
    ("files", "setup", "checks"),
    [
        (
            {"uv.lock": LOCKED_PYTEST, "pyproject.toml": '[project.optional-dependencies]\ntest = ["pytest>=8"]'},
            ["uv sync --frozen --extra test"],
            ["uv run --no-sync python -m pytest"],
        ),
        (
            {"uv.lock": "", "pyproject.toml": "[tool.uv.workspace]", "libs/a/pyproject.toml": "[project]"},
            ["uv sync --frozen --all-packages"],
            [],
        ),
        (
            {"poetry.lock": LOCKED_PYTEST, "requirements.txt": "exported"},
            ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction"],
            ["poetry run python -m pytest"],
        ),
        (
            {"requirements.txt": "flask\r\n", "requirements-dev.txt": "\ufeffpytest\r\n", "docs/requirements.txt": ""},
            [VENV, f"{PIP} -r requirements-dev.txt -r requirements.txt"],
            [".venv/bin/python -m pytest"],
        ),
        (
            {"setup.py": "", "tests/test_it.py": ""},
            [VENV, f"{PIP} -e ."],
            [".venv/bin/python -m unittest discover -s tests"],
        ),
        ({"package.json": SCRIPTS, "package-lock.json": ""}, ["npm ci"], ["npm run lint", "npm run test"]),
        (
            {"package.json": "\ufeff" + '{"scripts": {"test": "echo \\"Error: no test specified\\""}}'},
            ["npm install --no-package-lock"],
            [],
        ),
        (
            {"package.json": {}, "pnpm-lock.yaml": "", "packages/a/package.json": SCRIPTS},
            ["pnpm install --frozen-lockfile"],
            [],
        ),
        (
            {"package.json": {"workspaces": ["packages/*"]}, "package-lock.json": ""},
            ["npm ci"],
            ["npm run test --workspaces --if-present"],
        ),
        (
            {"manage.py": "", "requirements/base.txt": "django", "requirements/dev.txt": "-r base.txt"},
            [VENV, f"{PIP} -r requirements/dev.txt"],
            [".venv/bin/python manage.py test"],
        ),
        (
            {"pom.xml": "", "service/settings.gradle": ""},
            [],
            ["mvn --batch-mode test", "(cd service && gradle --no-daemon test)"],
        ),
        ({"package.json": {}, "yarn.lock": "# yarn lockfile v1"}, ["yarn install --frozen-lockfile"], []),
        (
            {"package.json": {"packageManager": "yarn@4.1.0"}, "yarn.lock": "__metadata:", "pnpm-lock.yaml": ""},
            ["yarn install --immutable"],
            [],
        ),
        (
            {"Cargo.toml": "[workspace]", "Cargo.lock": "", "crates/a/Cargo.toml": ""},
            ["cargo fetch --locked"],
            ["cargo test --workspace --locked"],
        ),
        ({"pom.xml": "", "core/pom.xml": ""}, [], ["mvn --batch-mode test"]),
        ({"pom.xml": "", "mvnw": ""}, [], ["./mvnw --batch-mode test"]),
        ({"settings.gradle.kts": "", "gradlew": "", "app/build.gradle.kts": ""}, [], ["./gradlew --no-daemon test"]),
        (
            {"my api: $(x)/go.mod": "", "web/package.json": {}, "web/package-lock.json": ""},
            ["(cd 'my api: $(x)' && go mod download)", "(cd web && npm ci)"],
            ["(cd 'my api: $(x)' && go test ./...)"],
        ),
    ],
)
def test_the_commands_follow_from_the_project_s_files(bare_services, files, setup, checks):
    add_files(bare_services, files)
    assert proposal(bare_services) == (setup, checks)


def test_only_execute_writes_the_file_at_the_top_and_never_over_another(bare_services):
    user = bare_services
    add_files(user, {"go.mod": "", "cmd/main.go": "", ".gitignore": ".env\n", ".env": "TOKEN=1"})
    shown = user.cli("init", cwd=user.repo / "cmd")
    assert "add --execute" in shown.stdout and "# copy: [.env]" in shown.stdout and not (user.repo / SETTINGS).exists()
    assert user.ok("init", "--execute", cwd=user.repo / "cmd")["text"] == (user.repo / SETTINGS).read_text()
    assert user.ok("config", "validate")["warnings"] == []
    (user.repo / SETTINGS).write_text("setup: mine\n")
    assert "exists already" in user.fails("init", "--execute")["error"]["message"]
    assert "exists already" in user.cli("init").stdout and (user.repo / SETTINGS).read_text() == "setup: mine\n"


def test_a_lock_file_that_a_workspace_would_lack_is_not_relied_on_in_silence(bare_services):
    user = bare_services
    add_files(user, {"package.json": SCRIPTS})
    user.write("project/package-lock.json", "")
    assert "package-lock.json is not committed" in user.cli("init").stderr
    user.write("project/.gitignore", "package-lock.json\n")
    assert proposal(user)[0] == ["npm install --no-package-lock"]


def test_a_project_that_cannot_be_read_is_told_why(bare_services):
    user = bare_services
    assert "no lock file or manifest" in user.cli("init").stderr and proposal(user) == ([], [])
    assert "not in a git repository" in user.fails("init", cwd=user.home)["error"]["message"]
    add_files(user, {"package.json": "<<<<<<< HEAD"})
    assert "package.json" in user.fails("init")["error"]["message"]


def test_only_the_first_private_workspace_of_a_project_without_setup_points_to_init(services):
    assert "agent_fleet init" not in services.cli("spawn", "--worktree").stderr
    add_files(services, {"package-lock.json": "{}"})
    assert "agent_fleet init" not in services.cli("spawn").stderr
    assert "has package-lock.json but no `setup`" in services.cli("spawn", "--worktree").stderr
    assert "agent_fleet init" not in services.cli("spawn", "--worktree").stderr


def test_a_package_manager_that_is_not_installed_is_named(bare_services):
    add_files(bare_services, {"package.json": SCRIPTS, "bun.lock": ""})
    assert bare_services.ok("init")["warnings"] == ["bun.lock needs `bun`, which is not on your PATH"]


def test_a_second_lock_file_and_a_rule_that_ignores_the_new_file_are_named(bare_services):
    add_files(bare_services, {"package.json": SCRIPTS, "pnpm-lock.yaml": "", "package-lock.json": ""})
    bare_services.write("project/.gitignore", ".*\n")
    chosen, ignored = bare_services.ok("init")["warnings"]
    assert "pnpm-lock.yaml was chosen over package-lock.json" in chosen and "git add --force" in ignored
