"""Holds every name that a span uses. OpenTelemetry's GenAI conventions still change, so the names are in one table."""

from __future__ import annotations

from enum import StrEnum


class Operation(StrEnum):
    """Names what a span stands for. A span's name is its operation, followed by the name of the thing that ran."""

    WORKFLOW = "invoke_workflow"
    AGENT = "invoke_agent"
    TOOL = "execute_tool"
    CHAT = "chat"


class Attribute(StrEnum):
    """Names an attribute of a span."""

    OPERATION = "gen_ai.operation.name"
    PROVIDER = "gen_ai.provider.name"
    WORKFLOW_NAME = "gen_ai.workflow.name"
    AGENT_NAME = "gen_ai.agent.name"
    CONVERSATION = "gen_ai.conversation.id"
    REQUEST_MODEL = "gen_ai.request.model"
    RESPONSE_MODEL = "gen_ai.response.model"
    INPUT_TOKENS = "gen_ai.usage.input_tokens"
    OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
    CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
    CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
    TOOL_NAME = "gen_ai.tool.name"
    TOOL_CALL = "gen_ai.tool.call.id"
    SERVER = "server.address"
    ERROR = "error.type"

    # These hold content, and are left out unless the user asks for it.
    INPUT_MESSAGES = "gen_ai.input.messages"
    OUTPUT_MESSAGES = "gen_ai.output.messages"
    TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
    TOOL_RESULT = "gen_ai.tool.call.result"

    # The conventions have no names for these.
    WORKER = "agent_fleet.worker.id"
    HARNESS = "agent_fleet.harness"
    JOB = "agent_fleet.job.id"
    TASK = "agent_fleet.task.id"
    OUTCOME = "agent_fleet.outcome"
    COST = "agent_fleet.usage.cost_usd"
    UNPRICED_TOKENS = "agent_fleet.usage.unpriced_tokens"
    ESTIMATED_TOKENS = "agent_fleet.usage.estimated_tokens"
