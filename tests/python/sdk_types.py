"""Checks request and reply bodies against the types of the official provider SDKs.

Reads a JSON file with groups of [wire format, side, body], and prints each group's faults.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from anthropic.types import Message, message_create_params
from google.genai import types as gemini
from openai.types.chat import ChatCompletion, completion_create_params
from openai.types.responses import Response, response_create_params
from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic_core import SchemaValidator


class GeminiRequest(BaseModel):
    """The SDK has types for the parts of a request, and none for the envelope."""

    model_config = ConfigDict(alias_generator=to_camel)

    contents: list[gemini.Content]
    system_instruction: gemini.Content | None = None
    tools: list[gemini.Tool] | None = None
    generation_config: gemini.GenerationConfig | None = None


TYPES: dict[tuple[str, str], Any] = {
    ("Chat", "request"): completion_create_params.CompletionCreateParamsNonStreaming,
    ("Chat", "reply"): ChatCompletion,
    ("Responses", "request"): response_create_params.ResponseCreateParamsNonStreaming,
    ("Responses", "reply"): Response,
    ("Messages", "request"): message_create_params.MessageCreateParamsNonStreaming,
    ("Messages", "reply"): Message,
    ("Gemini", "request"): GeminiRequest,
    ("Gemini", "reply"): gemini.GenerateContentResponse,
}


def eager(schema: Any) -> Any:
    """Pydantic checks an Iterable's items only as they are taken, so this makes each Iterable a list."""
    if isinstance(schema, list):
        return [eager(item) for item in schema]
    if isinstance(schema, dict):
        return {key: "list" if (key, item) == ("type", "generator") else eager(item) for key, item in schema.items()}
    return schema


@cache
def validator(wire: str, side: str) -> SchemaValidator:
    adapter: TypeAdapter[object] = TypeAdapter(TYPES[wire, side])
    # The SDKs put off building their schemas.
    adapter.rebuild()
    return SchemaValidator(eager(adapter.core_schema))


def faults(samples: list[tuple[str, str, object]]) -> Iterator[str]:
    for wire, side, body in samples:
        try:
            with warnings.catch_warnings():
                # Google's SDK only warns of a value that an enum lacks.
                warnings.simplefilter("error", UserWarning)
                validator(wire, side).validate_json(json.dumps(body), extra="forbid")
        except (ValueError, UserWarning) as error:
            yield f"{wire} {side}: {str(error)[:1500]}"


if __name__ == "__main__":
    groups = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print(json.dumps([list(faults(group)) for group in groups]))
