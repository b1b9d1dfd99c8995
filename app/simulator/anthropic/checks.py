"""Refuses what the Messages API refuses. Cache markers and signatures are checked in `request`."""

from collections.abc import Mapping

from app.simulator.anthropic import schemas, shapes
from app.simulator.anthropic.shapes import Body, Message, Text, ToolResult, ToolUse
from app.simulator.exchange import Json, first_unknown
from app.simulator.models import Claude
from app.simulator.script import Refusal

NO_SAMPLING_FROM = "2026-10-21"
ALLOWED_BLOCKS = {
    "user": (Text, ToolResult, shapes.Image, shapes.Document),
    "assistant": (Text, ToolUse, shapes.Thinking, shapes.RedactedThinking),
    "system": (Text, shapes.ToolAddition, shapes.ToolRemoval),
}


def check_fields(raw: Json, headers: Mapping[str, str]) -> None:
    version = headers.get("anthropic-version")
    if not version:
        raise Refusal("anthropic-version: header is required")
    known = shapes.BETA_FIELDS if "anthropic-beta" in headers else shapes.FIELDS
    if name := first_unknown(raw, known - shapes.SAMPLING if version >= NO_SAMPLING_FROM else known):
        raise Refusal(f"{name}: Extra inputs are not permitted")


def check_betas(messages: list[Message], headers: Mapping[str, str]) -> None:
    for index, message in enumerate(messages):
        if message.role != "system":
            continue
        defines = any("definition" in getattr(block, "tool", ()) for block in message.blocks)
        for field, used, beta in (
            ("clear_at", message.clear_at, "mid-conversation-system-clear-at"),
            ("output_config", message.output_config, "mid-conversation-output-config"),
            ("content", defines, "inline-tools"),
        ):
            if used and beta not in headers.get("anthropic-beta", ""):
                raise Refusal(f"messages.{index}.{field}: Extra inputs are not permitted")


def check_settings(body: Body, model: Claude) -> None:
    thinking = body.thinking.type if body.thinking else None
    forced = body.tool_choice is not None and body.tool_choice.type in ("any", "tool")
    if forced and (thinking == "enabled" or not model.forced_tools):
        raise Refusal("tool_choice: forced tool use is not supported with this model or thinking setting")
    if thinking in ("disabled", "between_tools"):
        if thinking != model.thinking_off:
            raise Refusal(f'"thinking.type.{thinking}" is not supported for this model.')
        if body.output_config.get("effort") in ("xhigh", "max"):
            raise Refusal("output_config.effort: this level needs thinking to be on")
    if "effort" in body.output_config and not model.takes_effort:
        raise Refusal("This model does not support the effort parameter.")
    if model.limits_schemas:
        schemas.check((body.output_config.get("format") or {}).get("schema"), "output_config.format.schema")
        for index, tool in enumerate(body.tools):
            schemas.check(tool.input_schema if tool.strict else None, f"tools.{index}.custom")
    if body.max_tokens == 0 and (
        body.stream or forced or thinking == "enabled" or body.output_config.get("format")
    ):
        raise Refusal(
            "max_tokens: 0 excludes streaming, a thinking budget, an output format and forced tools"
        )
    if body.thinking and thinking == "enabled" and not 1024 <= body.thinking.budget_tokens < body.max_tokens:
        raise Refusal("thinking.budget_tokens: must be at least 1024 and less than `max_tokens`")


def check_tools(body: Body) -> None:
    names = {tool.name for tool in body.tools}
    if len(names) < len(body.tools):
        raise Refusal("tools: Tool names must be unique.")
    for index, tool in enumerate(body.tools):
        if tool.type in (None, "custom") and (tool.input_schema or {}).get("type") != "object":
            raise Refusal(f"tools.{index}.custom.input_schema.type: Input should be 'object'")
        if not {"oneOf", "allOf", "anyOf"}.isdisjoint(tool.input_schema or ()):
            raise Refusal(
                f"tools.{index}.custom.input_schema: "
                "input_schema does not support oneOf, allOf, or anyOf at the top level"
            )
    for block in (block for message in body.messages if message.role == "system" for block in message.blocks):
        if isinstance(block, shapes.ToolAddition | shapes.ToolRemoval):
            if "definition" in block.tool:
                names.add(block.tool["definition"].get("name"))
            elif block.tool.get("name") not in names:
                raise Refusal(f"tool_reference_unresolved: no tool is named {block.tool.get('name')!r}")
    if body.tool_choice and body.tool_choice.type == "tool" and body.tool_choice.name not in names:
        raise Refusal(f"tool_choice: Tool '{body.tool_choice.name}' not found in provided tools")


def check_messages(messages: list[Message], model: Claude) -> None:
    seen: set[str] = set()
    waiting: set[str] = set()
    for index, message in enumerate(messages):
        if message.role == "system" and message.content:  # a change of effort alone may stand anywhere
            _check_system_message(messages, index, model)
        if not message.content and not (message.role == "system" and message.output_config):
            raise Refusal(f"messages.{index}: all messages must have non-empty content")
        allowed = ALLOWED_BLOCKS[message.role]
        asked: set[str] = set()
        for position, block in enumerate(message.blocks):
            problem = None
            if not isinstance(block, allowed):
                problem = f"this type of block cannot be in a `{message.role}` message"
            elif isinstance(block, ToolResult):
                if block.tool_use_id not in waiting:
                    problem = f"unexpected `tool_use_id` found in `tool_result` blocks: {block.tool_use_id}"
                waiting.discard(block.tool_use_id)
            elif waiting:
                raise _unanswered(index, waiting)
            elif isinstance(block, ToolUse):
                if block.id in seen:
                    problem = "`tool_use` ids must be unique"
                seen.add(block.id)
                asked.add(block.id)
            if problem:
                raise Refusal(f"messages.{index}.content.{position}: {problem}")
        # Consecutive user messages are one turn, so results may be spread over several.
        waiting |= asked
    if waiting:
        raise _unanswered(len(messages), waiting)


def _check_system_message(messages: list[Message], index: int, model: Claude) -> None:
    if not model.system_messages:
        raise Refusal(f"messages.{index}: role 'system' is not supported on this model")
    earlier = (messages[before].role for before in reversed(range(index)))
    follows_user = next((role for role in earlier if role != "system"), None) == "user"
    if not follows_user or any(message.role == "user" for message in messages[index + 1 : index + 2]):
        raise Refusal(f"messages.{index}: role 'system' must follow a user message and not precede one")


def _unanswered(index: int, ids: set[str]) -> Refusal:
    return Refusal(
        f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        + ", ".join(sorted(ids))
    )
