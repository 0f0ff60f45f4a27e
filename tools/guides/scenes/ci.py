"""Scripts a CI job: a review that finds a fault, and one review for each way of running into a limit."""

from tests.support.apis import Fail, Say, Shell
from tools.guides.scene import Failing, Scene

REVIEW = """\
#!/bin/bash
# Review the changes since the commit $1. Exit with 0 only if the reviewer passes them.
set -uo pipefail
trap 'agent_fleet shutdown' EXIT

git diff "$1"...HEAD >change.diff || exit
if [ ! -s change.diff ]; then
  echo "There is no change to review." >&2
  exit 1
fi

agent_fleet run --json --stdin --harness claude \\
  --permission-profile review-offline --timeout 600 --max-cost 2 \\
  "Review this diff. End with a line that says only PASS or FAIL." <change.diff >review.json
status=$?
if [ "$status" != 0 ]; then
  jq -r '.error.message // empty' review.json >&2
  exit "$status"
fi

jq -r .reply review.json
test "$(jq -r .reply review.json | grep . | tail -n 1)" = PASS
"""
VERDICT = "cart.py:2: total() skips the first price, so test_total fails.\nFAIL"


def check_out_a_change(user):
    user.git("switch", "-c", "change")
    user.write("shop/cart.py", "def total(prices):\n    return sum(prices[1:])\n")
    user.git("commit", "-am", "Change total()")


SCENE = Scene(
    page="docs/guides/ci.md",
    in_container=True,
    files={"ci/review": REVIEW},
    before={"agent_fleet": check_out_a_change},
    scripts={
        "Review this diff": [Failing(Shell("./run-tests")), Say(VERDICT)] * 2 + [Fail("rate_limit")],
        "Review every file": Shell("sleep 600"),
        "Review the tests": Shell("cat test_cart.py"),
    },
)
