"""A fork has no copy of earlier attachments, and both it and its manager are told."""

import pytest


@pytest.mark.full
def test_a_fork_and_its_own_fork_warn_of_attachments(tiny):
    tiny.ok("spawn", "--id", "api")
    tiny.ok("ask", "api", "hello", "--attach", str(tiny.write("my log.txt", "a line")))
    for original, fork in (("api", "second"), ("second", "third")):
        warnings = tiny.ok("fork", original, "--id", fork)["warnings"]
        assert any("these attachments did not carry over: my log.txt;" in each for each in warnings)
    tiny.ok("ask", "third", "hello")
    assert "You have no copy of the files" in tiny.ok("ask", "third", "recall")["reply"]
