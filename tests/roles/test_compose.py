import pytest

from fleet.errors import FleetError
from fleet.roles import reading, tools
from fleet.roles.compose import compose
from fleet.roles.translation import role_of
from tests.support.roles import hook, text_of


def composed(*names, untrusted=(), **files):
    def find(name):
        role = role_of(reading.parse(text_of(**{"prompt": f"Of {name}.", **files[name]}).encode(), ""), f"{name}.md")
        return role.model_copy(update={"untrusted": name in untrusted})

    return compose(names, find)


def test_dependencies_come_first_and_once():
    result = composed("a", "c", a={"composes": ["b", "c"]}, b={"composes": ["d"]}, c={"composes": ["d"]}, d={})
    assert result.role.prompt == "# d\n\nOf d.\n\n# b\n\nOf b.\n\n# c\n\nOf c.\n\n# a\n\nOf a."
    assert composed("d", d={}).role.prompt == "Of d."


def test_each_rule():
    first = {"model": "m", "tools": "Read Bash Write", "env": {"A": "1", "B": "1"}, "skills": ["x"], "shell_rc": "a"}
    second = {"model": "n", "tools": "Bash Read Grep", "env": {"B": "2"}, "skills": ["y", "x"], "shell_rc": "b"}
    first |= {"disallowedTools": "Bash", "hooks": {"on_start": [hook("1")]}, "reintegration": {"mode": "direct"}}
    second |= {"hooks": {"on_start": [hook("2")]}, "hook_mixins": ["m"], "reintegration": {"push_tags": True}}
    role, _, set_by = composed("a", "b", a=first, b=second, m={"hooks": {"on_start": [hook("0")]}, "effort": "low"})
    assert (role.model, role.env, role.skills, role.shell_rc) == ("n", {"A": "1", "B": "2"}, ["x", "y"], "a\n\nb")
    assert tools.effective(role) == ["fs_read"] and role.reintegration == {"mode": "direct", "push_tags": True}
    assert [each.command for each in role.hooks["on_start"]] == ["0", "1", "2"]
    assert role.effort is None and "Of m." not in role.prompt and set_by["model"] == ["a", "b"]


def test_an_empty_list_stays_empty():
    assert composed("a", "b", a={"tools": []}, b={"tools": "Bash"}).role.tools == []


def test_a_cycle_and_a_disagreement_are_errors():
    with pytest.raises(FleetError, match="a -> b -> a"):
        composed("a", a={"composes": ["b"]}, b={"composes": ["a"]})
    with pytest.raises(FleetError, match=r"restart is never in a\.md, and always in b\.md"):
        composed("a", "b", a={"restart": "never"}, b={"restart": "always"})


def test_a_repository_s_role_can_neither_set_nor_borrow_rights():
    mighty = {"permissionProfile": "trusted", "env": {"A": "1"}, "args": ["-x"], "scope": "cluster_controller"}
    own = {**mighty, "composes": ["mine"], "permission_mode": "plan", "tools": "Read"}
    role = composed("theirs", untrusted=["theirs"], theirs=own, mine=mighty).role
    assert (role.permission_profile, role.env, role.args, role.scope) == (None, {}, [], None)
    assert (role.permission_mode, role.tools) == ("read-only", ["fs_read"]) and "trusted" in role.warnings[0]
