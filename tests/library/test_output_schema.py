"""`--output-schema`: a reply is validated, sent back once, and otherwise a failure."""

import asyncio
import json

import pytest

from fleet.errors import FleetError
from fleet.services.output_schema import OutputSchema
from tests.support.apis import OUTPUT_TOKENS, Say
from tests.support.steps import configure

SCHEMA = {"type": "object", "required": ["total"], "properties": {"total": {"type": "integer"}}}


def test_a_wrong_reply_is_sent_back_once(user, model, harness):
    schema = user.home / "schema.json"
    schema.write_text(json.dumps(SCHEMA, indent=2).replace("\n", "\r\n"), encoding="utf-8-sig")
    task = model.script(Say('{"total": "three"}'), Say('Here it is:\n```json\n{"total": 3}\n```'))
    result = user.ok("run", f"--harness={harness}", f"--output-schema={schema}", task)
    assert result["output"] == {"total": 3} and result["usage"]["outputTokens"] >= 2 * OUTPUT_TOKENS
    assert any("$.total: 'three' is not of type 'integer'" in request.text for request in model.requests)
    assert user.ok("inbox")["messages"] == []


@pytest.mark.full
@pytest.mark.parametrize("command", [["run", "--id=two"], ["ask", "one"]])
def test_a_second_wrong_reply_is_a_failure_and_a_right_one_is_printed_as_json(user, model, command):
    configure(user, defaultHarness="claude")
    user.ok("spawn", "--id=one")
    flag = f"--output-schema={json.dumps(SCHEMA)}"
    failure = user.fails(*command, flag, model.script(Say("no JSON"), Say("[]"), Say('{"total": 3}')))
    assert (failure["error"]["code"], failure["reply"]) == ("invalid_output", "[]")
    assert user.cli(*command, flag, model.script(Say('{ "total":3 }'))).stdout == '{"total": 3}\n'


@pytest.mark.parametrize(
    "text", ['{"type": "word"}', '{"$ref": "https://far.test/a"}', '{"$ref": "#/$defs/x"}', '{"a": NaN}', "[]", "{"]
)
def test_a_schema_that_cannot_work_is_refused(text):
    with pytest.raises(FleetError, match="the output schema"):
        asyncio.run(OutputSchema.load(text))
