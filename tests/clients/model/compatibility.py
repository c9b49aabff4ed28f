"""Checks that llama-server accepts hidden rounds and that denied calls stay in the gateway."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .catalog import CATALOG, Tool
from .conversations import CONVERSATION_TYPES, SDK_ERRORS, Conversation, ConversationOptions
from .gateway import Gateway, RunOptions, start_gateway

RESTART_TOOL = "mcp__ops__restart_service"
DELETE_TOOL = "mcp__drive__delete_file"
DENIAL_MESSAGE = "Tell the user that this file is protected."
# A tool that is denied by name is not in the prompt, so the model would not call it.
DENIAL_CONFIG = f"""
[[policy.arguments]]
tool = "{DELETE_TOOL}"
pointer = "/path"
deny = "payroll"
message = "{DENIAL_MESSAGE}"
"""


def check_search(conversation: Conversation, gateway: Gateway) -> Iterator[str]:
    """The model searches and calls a loaded tool, and the client then returns the result."""
    conversation.add_prompt("Restart the billing service.")
    calls = conversation.send_request()
    if [call.name for call in calls] != [RESTART_TOOL]:
        yield f"expected one call to {RESTART_TOOL}, but the client received {calls}"
        return
    search_result = f"Loaded: {RESTART_TOOL}".encode()
    if search_result not in gateway.upstream_exchanges[-1].request:
        yield "the call did not follow a hidden round that loaded the tool"

    next_index = len(gateway.upstream_exchanges)
    conversation.add_results(calls, "The service is running.")
    conversation.send_request()
    if search_result not in gateway.upstream_exchanges[next_index].request:
        yield "the hidden round was not restored in the next turn"


def check_denial(conversation: Conversation, gateway: Gateway) -> Iterator[str]:
    """The model calls a granted tool with a denied argument, and the user then continues."""
    conversation.add_prompt("Delete the file payroll.csv.")
    is_answered = True
    try:
        if calls := conversation.send_request():
            yield f"expected no call, but the client received {calls}"
            return
    except SDK_ERRORS as error:
        # llama-server ignores `tool_choice: none` on Messages, so a model that repeats the denied
        # call gets no reply but the error `round_limit`, and there is no round to restore.
        if "`limits.rounds`" not in str(error):
            raise
        is_answered = False
    if DENIAL_MESSAGE.encode() not in gateway.upstream_exchanges[-1].request:
        yield "the model received no denial, so it may not have made the call"

    next_index = len(gateway.upstream_exchanges)
    conversation.add_prompt("Delete the file old.txt instead.")
    calls = conversation.send_request()
    next_request = gateway.upstream_exchanges[next_index].request
    if is_answered and DENIAL_MESSAGE.encode() not in next_request:
        yield "the denied call was not restored in the next turn"
    if [call.name for call in calls] != [DELETE_TOOL]:
        yield f"expected one allowed call to {DELETE_TOOL}, but the client received {calls}"


@dataclass(frozen=True)
class Scenario:
    name: str
    config: str
    tools: list[Tool]
    find_failures: Callable[[Conversation, Gateway], Iterator[str]]


SCENARIOS = [
    Scenario("search", "", CATALOG, check_search),
    Scenario(
        "denial",
        DENIAL_CONFIG,
        [tool for tool in CATALOG if tool.name == DELETE_TOOL],
        check_denial,
    ),
]


@dataclass(frozen=True)
class Case:
    scenario: Scenario
    api: str
    stream: bool

    def __str__(self) -> str:
        return f"{self.scenario.name}/{self.api}/{'streamed' if self.stream else 'buffered'}"


def run_case(options: RunOptions, case: Case) -> bool:
    """Prints the result of `case`, and returns whether it passed."""
    with start_gateway(options, str(case), case.scenario.config) as gateway:
        conversation = CONVERSATION_TYPES[case.api](
            ConversationOptions(gateway.url, options.model_name, case.scenario.tools, case.stream)
        )
        try:
            failures = list(case.scenario.find_failures(conversation, gateway))
        except Exception as error:  # noqa: BLE001 - any failure of the SDK is the case's result
            failures = [f"the client failed: {type(error).__name__}: {error}"]
    failures += [
        f"upstream request {index} got status {exchange.status}: {exchange.reply!r}"
        for index, exchange in enumerate(gateway.upstream_exchanges)
        if exchange.status != 200
    ]
    label = "FAIL" if failures else "ok"
    print(f"{label:5}{case}, rounds: {len(gateway.upstream_exchanges)}", flush=True)
    for message in failures:
        print(f"     {message[:600]}", flush=True)
    return not failures


def check_compatibility(options: RunOptions, pattern: re.Pattern[str]) -> bool:
    """Runs the cases whose names match `pattern`. Returns whether there are some and all pass."""
    parameters = itertools.product(SCENARIOS, CONVERSATION_TYPES, [False, True])
    cases = itertools.starmap(Case, parameters)
    results = [run_case(options, case) for case in cases if pattern.search(str(case))]
    if not results:
        print(f"no case name matches {pattern.pattern!r}")
        return False
    print(f"{sum(results)} of {len(results)} passed")
    return all(results)
