"""The function schemas that OpenAI refuses."""

from app.simulator.exchange import Json, subschemas
from app.simulator.script import Refusal

NOT_AT_THE_TOP = ("oneOf", "anyOf", "allOf", "enum", "not")


def check_parameters(function: Json) -> None:
    schema = function.get("parameters")
    if not isinstance(schema, dict):
        return
    if any(keyword in schema for keyword in NOT_AT_THE_TOP):
        problem = f"schema must have type 'object' and not have {'/'.join(NOT_AT_THE_TOP)} at the top level"
    elif any(one.get("type") == "array" and "items" not in one for one in subschemas(schema)):
        problem = "array schema missing items"
    else:
        return
    raise Refusal(
        f"Invalid schema for function '{function.get('name')}': {problem}.",
        code="invalid_function_parameters",
        param="tools",
    )
