"""A granted path that a worker or a commit has since replaced with a link."""

import pytest

from tests.sandbox.test_sockets import listen as listen
from tests.support.projects import settings
from tests.support.work import project


def test_a_trusted_path_that_has_become_a_link_is_refused_in_a_private_workspace_too(services):
    data = services.repo / "data"
    data.mkdir()
    settings(services, write=["data"])
    services.ok("trust")
    workspace = services.ok("spawn", "--worktree")["worker"]["cwd"]
    data.rmdir()
    data.symlink_to(services.write("Documents/letter", "").parent)
    assert "which a worker may have made" in services.fails("spawn", f"--cwd={workspace}")["error"]["message"]


@pytest.mark.parametrize("key", ["read", "sockets"])
def test_a_link_in_a_writable_folder_does_not_redirect_another_grant(services, listen, key):
    link = services.write("shared/file", "").with_name("db.sock")
    link.symlink_to(listen(services.home / "other.sock"))
    project(services, write=[str(link.parent)], **{key: [str(link)]})
    assert "which a worker may have made" in services.fails("spawn")["error"]["message"]


def test_a_controller_cannot_pass_on_another_socket_under_the_name_of_its_own(services, listen):
    shared = services.home / "shared"
    own, other = listen(shared / "run/db.sock"), listen(services.home / "other.sock")
    services.ok("spawn", "--id=lead", "--scope=project_controller", f"--write={shared}", f"--socket={own}")
    own.parent.rename(shared / "moved")
    own.parent.mkdir()
    own.symlink_to(other)
    assert services.inside("lead", "spawn", f"--socket={own}")["error"]["code"] == "forbidden"
