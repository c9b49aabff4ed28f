"""Request bodies: a tool catalogue, a coding agent's history, and a marker for the provider."""

import base64
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# The calls that the model makes in each round, as names and arguments.
Rounds = list[list[tuple[str, Json]]]

PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions"}
CORE_TOOLS = ["Bash", "Read", "Edit", "Grep", "Write"]
TARGET_TOOL = "mcp__bench__escalate_outage"
MARKER = b"[[bench "

VOCABULARY = (
    "account address archive branch budget channel comment customer dashboard deadline document "
    "draft event folder invoice label member message milestone order owner page payment project "
    "query release report schedule status subscription table task team template version workspace "
    "the of a to for with each every newest matching optional given"
)
WORDS = VOCABULARY.split()


@dataclass(frozen=True)
class Template:
    """A request body, split at the offset of the marker that makes each request unique."""

    path: str
    prefix: bytes
    suffix: bytes

    def build_body(self, number: int, action: str) -> bytes:
        return b"%s%s%d %s]]%s" % (self.prefix, MARKER, number, action.encode(), self.suffix)


def format_rounds_action(rounds: Rounds) -> str:
    """Returns the action with which the provider makes the calls of `rounds`."""
    return "rounds:" + base64.b64encode(json.dumps(rounds).encode()).decode()


def _generate_text(rng: random.Random, word_count: int) -> str:
    return " ".join(rng.choices(WORDS, k=word_count))


def _generate_tool(rng: random.Random, name: str) -> Json:
    fields = {
        field: {
            "type": rng.choice(["string", "integer"]),
            "description": _generate_text(rng, 10),
        }
        for field in rng.sample(WORDS, rng.randint(3, 9))
    }
    schema = {"type": "object", "properties": fields}
    return {"name": name, "description": _generate_text(rng, 45), "input_schema": schema}


def build_catalogue(count: int, source: Path | None) -> list[Json]:
    """Returns `count` tools: CORE_TOOLS, TARGET_TOOL, and the rest from `source` or generated."""
    rng = random.Random(count)
    tools = [_generate_tool(rng, name) for name in CORE_TOOLS]
    schema = {"type": "object", "properties": {"ticket": {"type": "string"}}}
    tools.append({"name": TARGET_TOOL, "description": "Escalate an outage", "input_schema": schema})
    remaining_count = count - len(tools)
    if source is None:
        names = (
            f"mcp__server{index // 25}__{rng.choice(WORDS)}_{index}"
            for index in range(remaining_count)
        )
        return tools + [_generate_tool(rng, name) for name in names]
    return tools + [
        {
            "name": tool["name"],
            "description": tool.get("description") or "",
            "input_schema": tool.get("inputSchema") or tool["input_schema"],
        }
        for tool in rng.sample(json.loads(source.read_bytes()), remaining_count)
    ]


def _build_exchange(api: str, rng: random.Random, number: int) -> list[Json]:
    call_id, arguments = f"read_{number}", {"file_path": f"/work/{number}.py"}
    result = "\n".join(f'{line:3} print("{_generate_text(rng, 4)}")' for line in range(45))
    if api == "messages":
        tool_use = {"type": "tool_use", "id": call_id, "name": "Read", "input": arguments}
        tool_result = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        tool_messages = [
            {"role": "assistant", "content": [tool_use]},
            {"role": "user", "content": [tool_result]},
        ]
    else:
        function = {"name": "Read", "arguments": json.dumps(arguments)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        tool_messages = [
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    user_text, assistant_text = _generate_text(rng, 25), _generate_text(rng, 35)
    return [
        {"role": "user", "content": user_text},
        *tool_messages,
        {"role": "assistant", "content": assistant_text},
    ]


def build_template(
    api: str, tools: list[Json], *, first_turn: bool, hosted: bool, stream: bool = False
) -> Template:
    """Returns a request with 30 KB of history or, if `first_turn`, of system prompt.

    `hosted` selects a Messages model that supports hosted search. Chat has none.
    """
    rng = random.Random(0)
    messages: list[Json] = []
    while not first_turn and len(json.dumps(messages)) < 30_000:
        messages += _build_exchange(api, rng, len(messages))
    messages.append({"role": "user", "content": "Look into this. \0"})
    system = _generate_text(rng, 4400 if first_turn else 20)
    if api == "messages":
        model = "claude-sonnet-4-5" if hosted else "claude-opus-4-1"
        body = {
            "model": model,
            "max_tokens": 4096,
            "system": system,
            "messages": messages,
        }
        body["tools"] = tools
    else:
        body = {
            "model": "gpt-4o",
            "messages": [{"role": "system", "content": system}, *messages],
        }
        body["tools"] = [
            {
                "type": "function",
                "function": dict(
                    zip(
                        ("name", "description", "parameters"),
                        tool.values(),
                        strict=True,
                    )
                ),
            }
            for tool in tools
        ]
    if stream:
        body["stream"] = True
    prefix, suffix = json.dumps(body, separators=(",", ":")).encode().split(rb"\u0000", 1)
    return Template(PATHS[api], prefix, suffix)
