import json

from hypothesis import given
from hypothesis import strategies as st

from fleet.shim.long_strings import CUT_MARK, StringCutter

LIMIT = 100
TEXTS = st.text('a "\\\n\x01é€u', max_size=150) | st.text('a"\\\x01€u', min_size=40, max_size=150)


def cut(line, chunk_size):
    cutter = StringCutter(LIMIT)
    for start in range(0, len(line), chunk_size):
        cutter.feed(line[start : start + chunk_size])
    return bytes(cutter.line)


@given(st.lists(TEXTS, max_size=4), st.booleans(), st.integers(1, 300))
def test_only_overlong_strings_are_cut_and_the_line_stays_valid(texts, ensure_ascii, chunk_size):
    line = cut(json.dumps({"texts": texts, "after": 1}, ensure_ascii=ensure_ascii).encode(), chunk_size)
    message = json.loads(line)
    assert message["after"] == 1 and cut(line, chunk_size) == line
    for before, after in zip(texts, message["texts"], strict=True):
        if len(json.dumps(before, ensure_ascii=ensure_ascii).encode()) - 2 <= LIMIT:
            assert after == before
        else:
            assert after.endswith(CUT_MARK) and before.startswith(after.removesuffix(f"\n{CUT_MARK}"))
