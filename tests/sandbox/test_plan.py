from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st

from fleet.sandbox.plan import Access, Surroundings, mounts

HOME = Path("/home/u")
paths = st.lists(st.sampled_from("abc"), max_size=3).map(lambda parts: HOME.joinpath(*parts))


def access(planned, path):
    return next((planned[each] for each in (path, *path.parents) if each in planned), Access.READ)


@given(workspace=paths, writable=st.booleans(), shown=st.lists(paths), secret=paths, probe=paths)
def test_nothing_that_is_shown_widens_writes_or_uncovers_a_secret(workspace, writable, shown, secret, probe):
    assume(workspace != HOME and not workspace.is_relative_to(secret))
    host = Surroundings(
        workspace=workspace,
        workspace_writable=writable,
        own=[],
        runtime_dir=[],
        shown=shown,
        git=[workspace / ".git"],
        protected=[],
        hidden=[HOME],
        secret={secret: "hidden"},
        identities={},
        files=frozenset(),
        owns_kernel=False,
        runtime=Path("/run/user/1"),
        granted=[],
    )
    planned = mounts(host)
    if probe.is_relative_to(secret):
        expected = Access.HIDDEN
    elif probe.is_relative_to(workspace):
        expected = Access.WRITE if writable else Access.READ
    else:
        expected = Access.READ if any(probe.is_relative_to(path) for path in shown if path != HOME) else Access.HIDDEN
    assert access(planned, probe) is expected
    assert access(planned, workspace / ".git/config") is Access.READ
