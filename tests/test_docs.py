import re
import shlex

from fleet import catalog
from fleet.cli.parser import parse
from fleet.systemd.diagnosis import EXECUTOR, namespace_fix
from tests.support import reference
from tests.support.isolate import CHECKOUT


def test_the_command_reference_is_current():
    assert (CHECKOUT / "docs/commands.md").read_text() == reference.page()


def test_the_readme_s_commands_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.md").write_text("A task.")
    lines = re.findall(r"^agent_fleet (.*)", (CHECKOUT / "README.md").read_text(), re.MULTILINE)
    assert lines and all(parse(shlex.split(line, comments=True)).arguments for line in lines)


def test_the_manual_has_the_apparmor_fix_that_is_printed(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1")
    assert namespace_fix(EXECUTOR, tmp_path).partition("\n\n")[2] in (CHECKOUT / "docs/hosts.md").read_text()


def test_the_manual_s_harness_file_loads(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/adding-a-harness.md").read_text(), re.DOTALL)
    (tmp_path / "harnesses").mkdir()
    (tmp_path / "harnesses/mine.yaml").write_text(example)
    assert list(catalog.harness("mine", tmp_path).profiles) == ["my-agent-acp"]
