import re
import shlex

import pytest

from fleet.config import file as config_file
from fleet.errors import ErrorCode
from fleet.settings import harnesses as harness_catalog
from fleet.settings import load as settings
from fleet.systemd.diagnosis import EXECUTOR, namespace_fix
from fleet.teams import pipelines
from tests.support.apis import Ours, Say, Shell
from tests.support.isolate import CHECKOUT
from tests.support.marks import only_in_full
from tests.support.steps import configure
from tests.support.terminal import Terminal
from tools import manifest, reference

PATHS = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]
PAGES = {path.name: path.read_text() for path in PATHS}


def shown(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands_in(page):
    return re.findall(r"^agent_fleet (.*)", "".join(shown(page, "sh")), re.MULTILINE)


def obliging(request):
    """A model that writes a file if it may, passes what it is to check, and then says so."""
    last = str(request.conversation[-2:])
    if any(mark in last for mark in ("tool_result", "call_output", "'role': 'tool'")):
        return Say("done")
    is_a_check = "This stage is a check" in last
    return Ours("pipeline_verdict", {"verdict": "pass"}) if is_a_check else Shell("echo $$ >note-$AGENT_FLEET_WORKER")


def test_what_is_generated_is_current():
    assert (CHECKOUT / manifest.PATH).read_text() == manifest.source()
    assert {name: (CHECKOUT / name).read_text() for name in reference.files()} == reference.files()


@pytest.mark.parametrize("page", [*sorted(set(filter(commands_in, PAGES)) - {"teams.md"}), *only_in_full("teams.md")])
def test_each_command_that_a_page_shows_runs(user, model, page):
    model.unscripted = obliging
    configure(user, defaultHarness="claude", disabledHarnesses=["pi", "codex"])
    user.write("project/run-tests", "#!/bin/sh\n", executable=True)
    user.write("project/deflaker.md", shown("roles.md", "markdown")[0])
    for name in ("datasets/a", "docs/a"):
        user.write(name, "")
    user.env["DATABASE_URL"] = "postgres://localhost/sample"
    user.git("add", ".")
    user.git("commit", "-qm", "Add the tests")
    for line in commands_in(page):
        if line == "top":
            with Terminal(user, "top") as terminal:
                terminal.shows("WORKER")
        else:
            done = user.cli(*shlex.split(line.partition(" | ")[0], comments=True))
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", ["configuration.md", "lifecycle.md", "workspaces.md", "teams.md"])
def test_each_config_or_pipeline_that_a_page_shows_loads(tmp_path, page):
    [document] = map(config_file.parse_yaml, shown(page, "yaml"))
    if page == "teams.md":
        assert pipelines.validate(document, name="shown", source=page).flags == ["security"]
    else:
        assert settings.from_document(tmp_path, config_file.ConfigFile(tmp_path / "config.yaml"), document).given


def test_each_error_code_is_explained_and_each_link_leads_somewhere():
    codes = [code for code in ErrorCode if not code.startswith("unknown_")]
    assert {code for code in codes if f"`{code}`" not in PAGES["scripting.md"]} == set()
    for path in PATHS:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name}: {target}"


def test_the_manual_has_the_apparmor_fix_that_is_printed(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1")
    assert namespace_fix(EXECUTOR, tmp_path).partition("\n\n")[2] in (CHECKOUT / "docs/guides/hosts.md").read_text()


def test_the_manual_s_harness_file_loads(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/guides/adding-a-harness.md").read_text(), re.DOTALL)
    (tmp_path / "harnesses").mkdir()
    (tmp_path / "harnesses/mine.yaml").write_text(example)
    assert list(harness_catalog.harness("mine", tmp_path).profiles) == ["my-agent-acp"]
