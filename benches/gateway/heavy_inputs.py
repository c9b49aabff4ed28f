"""Legal Messages requests that are as expensive for the gateway as its limits allow."""

import json
import random
from collections.abc import Callable

from workload import CORE_TOOLS, MARKER, WORDS, Json, Rounds, build_catalogue, format_rounds_action


def _build_body(tools: list[Json], rounds: Rounds, messages: list[Json] | None = None) -> bytes:
    """Returns a request. The prompt is long enough for tools to be delivered through ToolCall."""
    prompt = f"{MARKER.decode()}0 {format_rounds_action(rounds)}]] " + "word " * 4000
    body = {
        "model": "claude-opus-4-1",
        "max_tokens": 4096,
        "tools": tools,
        "messages": [*(messages or []), {"role": "user", "content": prompt}],
    }
    return json.dumps(body, separators=(",", ":")).encode()


def _build_tool(name: str, schema: Json | None = None, description: str = "") -> Json:
    return {"name": name, "description": description, "input_schema": schema or {"type": "object"}}


def _build_validated_calls(schemas: list[Json], arguments: Json) -> bytes:
    """Returns a request whose model loads a tool for each of `schemas`, and calls them all."""
    names = [f"mcp__heavy__tool_{index}" for index in range(len(schemas))]
    tools = build_catalogue(20, None) + list(map(_build_tool, names, schemas))
    rounds = [
        [("ToolSearch", {"query": f"select:{name}"}) for name in names],
        [("ToolCall", {"name": name, "arguments": arguments}) for name in names],
    ]
    return _build_body(tools, rounds)


def build_slow_patterns(seed: int) -> bytes:
    schemas = [
        {"properties": {"text": {"pattern": f"[ab]*a[ab]{{60}}c{seed}x{index}"}}}
        for index in range(30)
    ]
    text = "".join(random.Random(seed).choices("ab", k=8000))
    return _build_validated_calls(schemas, {"text": text})


def build_large_schemas(seed: int) -> bytes:
    schemas = [
        {"properties": {f"p{seed}_{index}_{field}": {"minimum": field} for field in range(2000)}}
        for index in range(30)
    ]
    return _build_validated_calls(schemas, {})


def build_repeated_select(seed: int) -> bytes:
    large_tool = _build_tool("mcp__heavy__large", description=f"word{seed} " * 150_000)
    calls = [("ToolSearch", {"query": "select:mcp__heavy__large"})] * 100
    return _build_body([*build_catalogue(20, None), large_tool], [calls])


def build_searched_catalogue(seed: int) -> bytes:
    tools = [
        tool | {"description": f"{seed} {tool['description']}"}
        for tool in build_catalogue(1600, None)
    ]
    return _build_body(tools, [[("ToolSearch", {"query": " ".join(WORDS)})]])


def build_many_tools(seed: int) -> bytes:
    tools = [_build_tool(f"mcp__s{seed}_{index // 10}__t{index}") for index in range(19_000)]
    return _build_body(build_catalogue(20, None) + tools, [])


def build_many_messages(seed: int) -> bytes:
    messages = [
        {"role": role, "content": f"{seed} {index}"}
        for index in range(22_000)
        for role in ("user", "assistant")
    ]
    return _build_body(build_catalogue(20, None), [], messages)


def build_long_history(seed: int) -> bytes:
    messages = [
        {"role": role, "content": f"{seed} {index} word " * 8000}
        for index in range(160)
        for role in ("user", "assistant")
    ]
    return _build_body(build_catalogue(20, None), [], messages)


def build_many_commands(seed: int) -> bytes:
    command = " && ".join(f"cat file_{seed}_{index}" for index in range(100))
    calls = [(CORE_TOOLS[0], {"command": command})] * 300
    return _build_body(build_catalogue(20, None), [calls])


# Each function takes a seed, so that no request is served from a cache.
BUILDERS: dict[str, Callable[[int], bytes]] = {
    "30 slow patterns": build_slow_patterns,
    "30 schemas of 60 KB": build_large_schemas,
    "a 1 MB tool, selected 100 times": build_repeated_select,
    "a search in 1,600 new tools": build_searched_catalogue,
    "19,000 small tools": build_many_tools,
    "44,000 small messages": build_many_messages,
    "30 MB of history": build_long_history,
    "300 long shell commands": build_many_commands,
}
