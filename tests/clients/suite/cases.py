"""Selects the scenarios that each client runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from .clients import Client, Setup
from .scenarios.base import Scenario
from .scenarios.client_scripts import ScriptGrants, ScriptRules
from .scenarios.code_mode import RestartedScript, Script
from .scenarios.deferral import MAX_PROMPT_RATIO, LostJournal, Parallel, Size, Turns
from .scenarios.policy import ExamplePolicy, NoPolicy, WebSearch

SIZE_MEASURED_CLIENTS = ["anthropic-messages", "openai-chat", "openai-responses"]
WEB_SEARCH_CLIENTS = ["claude-code-default", "claude-code-search-off", "gemini-cli-default"]
# The number of tools of one MCP server.
SERVER_TOOL_COUNT = 40

# A scenario, its setup and the number of deferrable tools.
CaseParameters = tuple[type[Scenario], Setup, int]


@dataclass(frozen=True)
class Case:
    client: Client
    scenario_type: type[Scenario]
    setup: Setup
    tool_count: int
    stream: bool

    def __str__(self) -> str:
        scenario = f"{self.scenario_type.__name__}-{self.tool_count}"
        framing = "stream" if self.stream else "buffered"
        return f"{self.client.name}/{scenario}/{self.setup.model}/{self.setup.style}/{framing}"


def list_cases(client: Client) -> list[Case]:
    stream_options = [True] if client.group == "clis" else [False, True]
    parameters = [*list_deferral_parameters(client), *list_policy_parameters(client)]
    return [Case(client, *each, stream) for each in parameters for stream in stream_options]


def list_deferral_parameters(client: Client) -> Iterator[CaseParameters]:
    if client.script_tool:
        # Its MCP tools are not in the request, so the gateway has none to defer.
        return
    tool_count = SERVER_TOOL_COUNT if client.group == "clis" else 200
    for setup in client.setups:
        if client.name in SIZE_MEASURED_CLIENTS:
            for count in MAX_PROMPT_RATIO:
                yield Size, pin_search_style(client, setup, count), count
        else:
            yield Turns, setup, tool_count
        yield Parallel, setup, SERVER_TOOL_COUNT
        if client.variant != "chained":
            yield LostJournal, setup, SERVER_TOOL_COUNT
    if client.search_tool:
        return
    code_setup = Setup(client.setups[0].model, "code", 'mode = "code"')
    if client.group == "sdks":
        yield Script, code_setup, 1000
        yield RestartedScript, code_setup, 1000
    else:
        yield Script, code_setup, tool_count


def list_policy_parameters(client: Client) -> Iterator[CaseParameters]:
    scenario_types: list[type[Scenario]] = []
    if client.agent:
        scenario_types += [ExamplePolicy, NoPolicy]
    if client.script_tool:
        scenario_types += [ScriptGrants, ScriptRules]
    if client.name in WEB_SEARCH_CLIENTS:
        scenario_types.append(WebSearch)
    for scenario_type in scenario_types:
        yield scenario_type, client.setups[0], SERVER_TOOL_COUNT


def pin_search_style(client: Client, setup: Setup, tool_count: int) -> Setup:
    """Keeps `setup.style` at 1,000 tools, where Responses defaults to the gateway's search."""
    if (client.variant, tool_count) != ("responses", 1000):
        return setup
    loading = {"hosted": 'search = "provider"', "native": ""}.get(setup.style, setup.loading)
    return replace(setup, loading=loading)
