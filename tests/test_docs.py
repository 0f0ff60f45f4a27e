import os
import re
import shlex
import textwrap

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
from tools import library, manifest, reference
from tools.guides import blocks
from tools.guides.playing import PageError, play
from tools.guides.scene import Scene
from tools.guides.scenes import all_scenes

PATHS = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]
# The text of each page, by its path from the repository's root.
PAGES = {str(path.relative_to(CHECKOUT)): path.read_text() for path in PATHS}
INDEX, TEAMS = "docs/README.md", "docs/reference/teams.md"
SCENES = all_scenes()
# The guides take too long for the default suite.
SLOW_PAGES = sorted(set(SCENES) - {"docs/tutorial.md"})


def shown(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands_in(page):
    return re.findall(r"^agent_fleet (.*)", "".join(shown(page, "sh")), re.MULTILINE)


def prose_of(page):
    """Return a page without its code blocks, where `#` starts no heading."""
    return re.sub(r"^ *```.*?^ *```$", "", (CHECKOUT / page).read_text(), flags=re.DOTALL | re.MULTILINE)


def links_in(page):
    """Return each link within the repository, as a path from the root and an anchor, which may be empty."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    folder = os.path.dirname(page)
    return [(os.path.normpath(os.path.join(folder, path)) if path else page, anchor) for path, anchor in links]


def anchors_in(page):
    """Return the anchors that GitHub makes of a page's headings. It numbers those that repeat."""
    anchors = []
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        plain = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        candidates = [plain, *(f"{plain}-{number}" for number in range(1, len(anchors) + 1))]
        anchors.append(next(each for each in candidates if each not in anchors))
    return anchors


def obliging(request):
    """A model that writes a file if it may, passes what it is to check, and then says so."""
    last = str(request.conversation[-2:])
    if any(mark in last for mark in ("tool_result", "call_output", "'role': 'tool'")):
        return Say("done")
    is_a_check = "This stage is a check" in last
    return Ours("pipeline_verdict", {"verdict": "pass"}) if is_a_check else Shell("echo $$ >note-$AGENT_FLEET_WORKER")


def test_what_is_generated_is_current():
    assert (CHECKOUT / library.PATH).read_text() == library.source()
    assert (CHECKOUT / manifest.PATH).read_text() == manifest.source()
    assert {name: (CHECKOUT / name).read_text() for name in reference.files()} == reference.files()


@pytest.mark.parametrize("page", ["README.md", *only_in_full(*sorted(set(filter(commands_in, PAGES)) - {"README.md"}))])
def test_each_command_that_a_page_shows_runs(user, model, page):
    model.unscripted = obliging
    configure(user, defaultHarness="claude", disabledHarnesses=["pi", "codex"])
    user.write("project/run-tests", "#!/bin/sh\n", executable=True)
    user.write("project/deflaker.md", shown("docs/reference/roles.md", "markdown")[0])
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


@pytest.mark.parametrize(
    "page",
    [*sorted(page for page in set(PAGES) - set(SLOW_PAGES) if shown(page, "console")), *only_in_full(*SLOW_PAGES)],
)
def test_each_console_command_gives_the_status_that_its_page_implies(user, page):
    play(PAGES[page], SCENES.get(page) or Scene(page, scripts={"": Say("done")}), user)


@pytest.mark.parametrize("page", sorted(SCENES))
def test_a_recorded_page_says_that_its_model_is_scripted_and_shows_no_real_path(page):
    assert "scripted model" in " ".join(PAGES[page].split())
    assert not re.search(r"/home/|/\.tools/", PAGES[page])


def test_a_recording_replaces_the_output_and_follows_generated_ids(user):
    page = "Text.\n```console\n$ echo run-0a1b2c \\\n  $PWD\nold\n$ echo run-ffffff; false\n$ echo $?\n1\n```\n"
    recorded = page.replace("old", "run-0a1b2c ~/shop").replace("ffffff; false", "0a1b2c; false\nrun-0a1b2c")
    assert play(page, Scene("page.md", scripts={}), user) == recorded


@pytest.mark.parametrize(
    ("block", "scripts", "fault"),
    [
        ("$ false", {}, "status 1, but the page implies 0"),
        ("$ true\n$ echo $?\n75", {}, "status 0, but the page implies 75"),
        ("$ true\nerror: it failed", {}, "status 0, but the page implies 1"),
        (f"$ echo {CHECKOUT}", {}, "a path of this machine"),
        ("$ true", {"a task": [Say("done")]}, "unused steps"),
    ],
    ids=["fails", "shown status", "shown error", "real path", "unused step"],
)
def test_a_page_that_does_not_go_as_it_says_is_refused(user, block, scripts, fault):
    with pytest.raises(PageError, match=fault):
        play(f"```console\n{block}\n```\n", Scene("page.md", scripts=scripts), user)


def test_a_console_block_must_start_with_a_command():
    with pytest.raises(ValueError, match="must start with"):
        blocks.read("```console\nagent_fleet list\n```\n")


@pytest.mark.parametrize("name", ["configuration", "lifecycle", "workspaces", "teams"])
def test_each_config_or_pipeline_that_a_page_shows_loads(tmp_path, name):
    page = f"docs/reference/{name}.md"
    [document] = map(config_file.parse_yaml, shown(page, "yaml"))
    if page == TEAMS:
        assert pipelines.validate(document, name="shown", source=page).flags == ["security"]
    else:
        assert settings.from_document(tmp_path, config_file.ConfigFile(tmp_path / "config.yaml"), document).given


def test_each_error_code_is_explained():
    codes = [code for code in ErrorCode if not code.startswith("unknown_")]
    assert {code for code in codes if f"`{code}`" not in PAGES["docs/reference/scripting.md"]} == set()


def test_each_link_leads_to_a_file_and_a_heading_that_exist():
    broken = [
        f"{page}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_in(page)
        if not (CHECKOUT / target).exists() or (anchor and anchor not in anchors_in(target))
    ]
    assert broken == []


def test_the_index_links_to_every_page():
    manual = {page for page in PAGES if page.startswith("docs/")} - {INDEX}
    assert manual - {target for target, _ in links_in(INDEX)} == set()


def test_the_manual_has_the_apparmor_fix_that_is_printed(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1")
    assert namespace_fix(EXECUTOR, tmp_path).partition("\n\n")[2] in (CHECKOUT / "docs/guides/hosts.md").read_text()


def test_the_manual_s_harness_file_loads(tmp_path):
    page = (CHECKOUT / "docs/guides/adding-a-harness.md").read_text()
    example, option = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "harnesses").mkdir()
    # The second block is one more entry of the `options` with which the first block ends.
    (tmp_path / "harnesses/mine.yaml").write_text(example + textwrap.indent(option, " " * 6))
    assert list(harness_catalog.harness("mine", tmp_path).profiles) == ["my-agent-acp"]
