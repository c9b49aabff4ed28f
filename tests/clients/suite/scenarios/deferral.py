"""Scenarios in which the model searches for deferred tools and calls them."""

import base64
import json
import re
from collections.abc import Iterator

from ..proxy import Exchange
from ..tools import build_arguments, get_summary, select_tools
from .base import Scenario, Transcript, format_prompt

INJECTED_TOOL_NAMES = {"ToolSearch", "ToolCall", "ToolIndex", "ToolScript", "tool_search"}
# By tool count: the maximum size of the first prompt's tools, relative to the deferred tools.
MAX_PROMPT_RATIO = {200: 0.075, 1000: 0.02}


class DeferralScenario(Scenario):
    """Selects three granted tools and one denied tool."""

    def __init__(self, *args):
        super().__init__(*args)
        *self.granted_tools, self.denied_tool = select_tools(self.deferred_tools, 4)

    def get_client_name(self, tool: dict) -> str:
        return tool["name"].replace("mcp__tracker__", self.client.mcp_prefix)

    def build_policy(self) -> str:
        return f"[policy]\ndeny = [{json.dumps(self.get_client_name(self.denied_tool))}]"

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        if transcript.was_sent_upstream(get_summary(self.denied_tool)):
            yield "the denied tool's description was sent upstream"
        replies = b"".join(map(decode_reply, transcript.exchanges))
        for name in INJECTED_TOOL_NAMES - {self.client.search_tool}:
            if re.search(f"(?<![a-zA-Z]){name}".encode(), replies):
                yield f"a reply to the client contains {name}"
        styles = {record["style"] for record in transcript.list_completed_requests()}
        if styles != {self.setup.style}:
            yield f"expected style {self.setup.style}, got {styles}"


class Turns(DeferralScenario):
    """Three turns: a search and a call, a call to the denied tool, a search parallel to a call."""

    def __init__(self, *args):
        super().__init__(*args)
        first_tool, second_tool, third_tool = self.granted_tools
        calls = [(first_tool, "a1"), (second_tool, "b2"), (first_tool, "c3"), (third_tool, "d4")]
        self.expected_calls = [
            [tool["name"], build_arguments(tool, value)] for tool, value in calls
        ]
        self.expected_receipts = [f"got-{value}" for _, value in calls]
        call_directives = [f"call {self.format_target(tool, value)}" for tool, value in calls]
        denied_call = f"call_unloaded {self.format_target(self.denied_tool, 'x0')}"
        denied_query = f"select:{self.get_client_name(self.denied_tool)}"
        if self.client.search_tool == "tool_search":
            # Codex's search has no `select:` syntax.
            denied_query = self.denied_tool["name"].removeprefix("mcp__").replace("_", " ")
        turns = [
            ["say Looking.", f"search {get_summary(first_tool)}", call_directives[0]],
            [f"search {denied_query}", denied_call, call_directives[1]],
            [f"{call_directives[2]}\nsim+ search {get_summary(third_tool)}", call_directives[3]],
        ]
        self.prompts = [
            format_prompt([*directives, f"say Finished turn {turn_number}."])
            for turn_number, directives in enumerate(turns, 1)
        ]

    def format_target(self, tool: dict, value: str) -> str:
        return f"{self.get_client_name(tool)} {json.dumps(build_arguments(tool, value))}"

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        if transcript.executed_calls != self.expected_calls:
            yield f"unexpected executed calls: {transcript.executed_calls}"
        for turn_number, text in enumerate(transcript.final_texts, 1):
            if not text.endswith(f"Finished turn {turn_number}."):
                yield f"turn {turn_number} ended with {text!r}"
        for receipt in self.expected_receipts:
            if not transcript.was_sent_upstream(receipt):
                yield f"the tool result {receipt} was not sent upstream"
        searched_name = self.get_client_name(self.granted_tools[0])
        visible_tools = [request["visible_tools"] for request in transcript.upstream_requests]
        if any(searched_name in name for name in visible_tools[0]):
            yield f"{searched_name} was not deferred"
        model_outputs = json.dumps(transcript.list_model_outputs())
        if f"select:{searched_name}" in model_outputs:
            yield f"the search by description did not find {searched_name}"
        if "x0" not in model_outputs:
            yield "the model did not call the denied tool"
        if any(self.get_client_name(self.denied_tool) in names for names in visible_tools):
            yield "the denied tool was loaded"
        if search_tool := self.client.search_tool:
            if not any(search_tool.encode() in exchange.reply for exchange in transcript.exchanges):
                yield f"the client's own {search_tool} was not called"
            if any(record["added_bytes"] for record in transcript.list_audit_records("request")):
                yield "the gateway injected tools although the client has its own search"


class LostJournal(Turns):
    """Each request goes to a gateway with an empty journal, which may cost reasoning and a round."""

    restarts_gateway = True
    loses_journal = True

    def find_history_failures(self, transcript: Transcript) -> Iterator[str]:
        for request in transcript.upstream_requests:
            if request["rejection"] and not re.search("thinking|reasoning", request["rejection"]):
                yield f"the provider rejected {request['path']}: {request['rejection']}"


class Size(Turns):
    """Also compares the size of the first prompt's tools with the size of the deferred tools."""

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        first_request_tools = transcript.upstream_requests[0]["body"]["tools"]
        visible_bytes = count_json_bytes(filter_visible_tools(first_request_tools))
        granted_tools = [tool for tool in self.deferred_tools if tool is not self.denied_tool]
        deferred_bytes = count_json_bytes(granted_tools)
        ratio = visible_bytes / deferred_bytes
        max_ratio = MAX_PROMPT_RATIO[len(self.deferred_tools)]
        self.measurement = f"{visible_bytes:,} of {deferred_bytes:,} bytes, {ratio:.2%}"
        if ratio <= max_ratio:
            return
        if "provider" in self.setup.loading:
            self.known_limit = f"the ratio exceeds {max_ratio:.1%}, so this is not the default"
        else:
            yield f"the ratio exceeds {max_ratio:.1%}"


class Parallel(DeferralScenario):
    """A denied call among granted ones, with arguments that clients reserialize, across restarts."""

    restarts_gateway = True
    NONCANONICAL_JSON = r"""{"weight": 1.0, "id": "b2 \u00e9 \"✓\" <😀>\n", "extra": {"z": [1e3, 0.10], "2": true}}"""

    def __init__(self, client, setup, _catalog_file, tool_count):
        super().__init__(client, setup, None, tool_count)
        first_tool, second_tool, third_tool = self.granted_tools
        numbers = {"type": "array", "items": {"type": "number"}}
        extra = {"type": "object", "properties": {"z": numbers, "2": {"type": "boolean"}}}
        second_tool["input_schema"]["properties"] |= {"weight": {"type": "number"}, "extra": extra}
        third_tool["input_schema"] = {"type": "object", "properties": {}}
        calls = [
            (first_tool, '{"id": "a1"}'),
            (second_tool, self.NONCANONICAL_JSON),
            (third_tool, "{}"),
        ]
        self.expected_calls = [[tool["name"], json.loads(arguments)] for tool, arguments in calls]
        granted_calls = "".join(
            f"\nsim+ call {self.get_client_name(tool)} {arguments}" for tool, arguments in calls
        )
        denied_call = f'call_unloaded {self.get_client_name(self.denied_tool)} {{"id": "x0"}}'
        self.prompts = [
            format_prompt(["say Voilà ✓", denied_call + granted_calls, "say Finished."]),
            format_prompt(["say Again.", denied_call, "say Finished."]),
            format_prompt(["say Finished."]),
        ]

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        if sorted(transcript.executed_calls) != sorted(self.expected_calls):
            yield f"unexpected executed calls: {transcript.executed_calls}"
        if not all(text.endswith("Finished.") for text in transcript.final_texts):
            yield f"unexpected final texts: {transcript.final_texts}"
        replies = [json.dumps(request["acts"]) for request in transcript.upstream_requests]
        if not any("x0" in reply and "a1" in reply for reply in replies):
            yield "no reply had both the denied call and a granted call"


def decode_reply(exchange: Exchange) -> bytes:
    """Returns the reply followed by the decoded payloads of its base64 Bedrock events."""
    payloads = re.findall(rb'"bytes":"([^"]*)"', exchange.reply)
    return exchange.reply + b"".join(map(base64.b64decode, payloads))


def count_json_bytes(value) -> int:
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def filter_visible_tools(tools: list[dict]) -> list[dict]:
    """Returns the parts of `tools` that the provider puts in the prompt."""
    visible_tools = []
    for tool in tools:
        if tool.get("type") == "namespace":
            members = [member for member in tool["tools"] if not member.get("defer_loading")]
            visible_tools.append(tool | {"tools": members})
        elif not tool.get("defer_loading"):
            visible_tools.append(tool)
        elif tool.get("type") == "function":
            visible_tools.append({key: tool[key] for key in ["name", "description"]})
    return visible_tools
