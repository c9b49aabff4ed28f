"""The tools that clients declare, in the format of the Messages API."""

import itertools
import json
from pathlib import Path

SERVERS = ["tracker", "calendar", "billing", "wiki", "fleet", "payroll", "library", "kitchen"]
SERVERS += [f"{name}{number}" for number in (2, 3, 4) for name in SERVERS]
RESOURCES = ["issue", "comment", "milestone", "label", "board", "sprint", "webhook", "attachment"]
VERBS = {
    "get": "Fetches",
    "create": "Creates",
    "update": "Changes",
    "archive": "Archives",
    "delete": "Destroys",
}
OPTIONAL_PARAMETERS = {
    "workspace": "The workspace to act in. The caller's default one is used if this is left out.",
    "fields": "A comma-separated list of the fields to return. All of them if this is left out.",
    "locale": "The language of any generated text in the answer, as a tag such as en-GB or nb-NO.",
    "reason": "Free text for the change history, which administrators can read for ninety days.",
    "revision": "Act only if this is still the newest revision, and fail with a conflict if not.",
}


def define_tool(
    name: str, description: str, required: dict[str, str], optional: dict[str, str]
) -> dict:
    properties = {
        key: {"type": "string", "description": text} for key, text in (required | optional).items()
    }
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "input_schema": schema}


CORE_TOOLS = [
    define_tool("Bash", "Runs a shell command.", {"command": "The command line."}, {}),
    define_tool("Read", "Reads a file.", {"file_path": "An absolute path."}, {}),
    define_tool(
        "Edit", "Applies a patch to a file.", {"file_path": "Its path.", "patch": "A diff."}, {}
    ),
    define_tool(
        "Grep", "Searches files.", {"pattern": "A regular expression."}, {"path": "A directory."}
    ),
    define_tool(
        "Write", "Writes a file.", {"file_path": "Its path.", "content": "The new text."}, {}
    ),
]


def generate_tools(count: int) -> list[dict]:
    """Returns `count` tools: 40 per server, of about 950 bytes each."""
    return [
        define_tool(
            f"mcp__{server}__{verb}_{resource}",
            f"{action} one {resource} in {server}. The answer is its record as JSON, with the owner, "
            "the revision and the times of creation and last change.",
            {"id": f"The identifier of the {resource}."},
            OPTIONAL_PARAMETERS,
        )
        for server, resource, (verb, action) in itertools.product(SERVERS, RESOURCES, VERBS.items())
    ][:count]


def load_catalog(file: Path | None, count: int) -> list[dict]:
    if file is None:
        return generate_tools(count)
    tools = json.loads(file.read_bytes())[:count]
    if len(tools) < count:
        raise SystemExit(f"{file} has {len(tools)} tools, and the suite needs {count}")
    return [{key: tool[key] for key in CORE_TOOLS[0]} for tool in tools]


def build_arguments(tool: dict, value: str) -> dict[str, str]:
    """Sets every plain string parameter to `value`; a strict client requires optional ones too."""
    properties = tool["input_schema"].get("properties", {}).items()
    return {
        key: value
        for key, schema in properties
        if schema.get("type") == "string" and schema.keys() <= {"type", "description"}
    }


def select_tools(tools: list[dict], count: int) -> list[dict]:
    """Returns `count` evenly spaced tools that have a unique summary and string parameters."""

    def is_suitable(tool: dict) -> bool:
        parameter_names = build_arguments(tool, "").keys()
        required_names = set(tool["input_schema"].get("required", []))
        match_count = sum(get_summary(tool) in other["description"] for other in tools)
        return bool(parameter_names) and parameter_names >= required_names and match_count == 1

    step = len(tools) // count
    return [next(filter(is_suitable, tools[start * step + start :])) for start in range(count)]


def get_summary(tool: dict) -> str:
    """Returns the first sentence of the description, including the period."""
    return "".join(tool["description"].partition("\n")[0].partition(".")[:2])
