"""Adoption changes the manager's name in a worker's prompt, and nothing else there."""

from fleet.launch.system_prompt import with_manager

OPENING = "You are api, a worker run by agent-fleet. Your manager is {}. No person is watching."


def test_only_the_opening_paragraph_gets_the_new_manager():
    rest = "\n\nYou can write only /notes/manager is old. and your home."
    assert with_manager(OPENING.format("old") + rest, "api", "new") == OPENING.format("new") + rest


def test_a_role_without_the_base_prompt_gets_none():
    assert with_manager("", "api", "new") == ""
