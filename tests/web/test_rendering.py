"""Diffs, Markdown and artifact files, as the pages get them."""

import os

import pytest

from fleet.errors import FleetError
from fleet.runner.local import artifact_files
from fleet.web import diffs, templating


def test_a_diff_keeps_odd_names_and_says_what_its_lines_do_not(services):
    repo = services.repo
    for name, text in {"old.py": "a = 1\n" * 9, "gone": "x\n", "run": "x\n"}.items():
        (repo / name).write_text(text)
    services.git("add", ".")
    services.git("commit", "-qm", "Before")
    (repo / "old.py").rename(repo / "new name.py")
    (repo / "gone").unlink()
    (repo / "run").chmod(0o755)
    (repo / 'café "x".py').write_bytes(b"s = '<b>'\r\n\x0c\rdiff --git a/x b/x\n-- \n\xe2\x80\xae\xe2\x80\x8b")
    (repo / "with space.txt").write_text("one\n")
    (repo / "image").write_bytes(b"\0\1")
    (repo / "empty").touch()
    services.git("add", "-A")
    files = {file.path: file for file in diffs.parse(services.git("diff", "--cached").decode())}
    assert {path: file.notes for path, file in files.items()} == {
        'café "x".py': ["new", "no newline at the end"],
        "empty": ["new"],
        "gone": ["deleted"],
        "image": ["new", "binary, so its content is not shown"],
        "new name.py": ["renamed from old.py"],
        "run": ["mode 100644 to 100755"],
        "with space.txt": ["new"],
    }
    [hunk] = files['café "x".py'].hunks
    assert [line.html.striptags() for line in hunk.lines] == [
        "s = '<b>'",
        r"\x0c\rdiff --git a/x b/x",
        "--",
        r"\u202e\u200b",
    ]
    assert "<b>" not in hunk.lines[0].html and 'class="s1"' in hunk.lines[0].html


def test_the_files_beyond_a_page_are_listed_and_can_be_shown_alone():
    def added(name, count):
        return f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -0,0 +1,{count} @@\n" + "+x\n" * count

    text = added("small", 1) + added("large", 10_001) + added("cut", 5)[:-6]
    small, large, cut = diffs.parse(text)
    assert small.hunks and large.is_left_out and large.added == 10_001 and "cannot be shown" in cut.notes[0]
    assert len(diffs.parse(text, only_path="large")[1].hunks[0].lines) == 10_001


def test_markdown_has_no_html_no_image_and_only_web_links():
    text = "**b** <img src=x onerror=alert(1)> ![i](http://far.test/i.png) [j](javascript:alert(1)) [k](#/new)"
    entry = {"seq": 1, "kind": "text", "text": text, "label": "", "at": ""}
    html = templating.render("worker/transcript", {"entries": [entry], "hasMore": False, "query": {}}).decode()
    assert "<strong>b</strong>" in html and "<img" not in html
    assert html.count("<a ") == 1 and '<a href="http://far.test/i.png">' in html


def test_no_link_in_an_artifact_folder_is_followed(tmp_path):
    folder = tmp_path / "artifacts"
    (folder / "shots").mkdir(parents=True)
    (folder / "shots/page.png").write_bytes(b"png")
    (tmp_path / "secret").write_text("key")
    (folder / "file").symlink_to(tmp_path / "secret")
    (folder / "folder").symlink_to(tmp_path)
    os.mkfifo(folder / "fifo")
    assert artifact_files.sizes(folder) == {"shots/page.png": 3}
    assert artifact_files.read(folder, "shots/page.png") == b"png"
    for name in ("file", "folder/secret", "../secret", str(tmp_path / "secret"), "fifo", "shots"):
        with pytest.raises(FleetError):
            artifact_files.read(folder, name)
