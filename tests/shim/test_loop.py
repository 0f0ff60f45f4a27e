from hypothesis import given
from hypothesis import strategies as st

from fleet.shim.loop import Lines


@given(st.lists(st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\xe2\x80", b"\xa8"]), min_size=1).map(b"".join)))
def test_lines_do_not_depend_on_where_a_read_ends(chunks):
    found = []
    lines = Lines(10**6, found.append)
    for chunk in [*chunks, b""]:
        lines.feed(chunk)
    assert found == [line for line in b"".join(chunks).split(b"\n") if line]
