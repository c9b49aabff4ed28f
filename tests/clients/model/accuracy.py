"""Measures how often the model reaches the right tool, in eager mode and with the defaults."""

import re

from .catalog import CATALOG
from .conversations import SDK_ERRORS, ChatConversation, ConversationOptions
from .gateway import RunOptions, start_gateway
from .tasks import HELD_OUT_TASKS, TUNING_TASKS, Task

CONFIGS_BY_MODE = {"eager": '[loading]\nmode = "eager"', "default": ""}
TASKS_BY_SET = {"tuning": TUNING_TASKS, "held-out": HELD_OUT_TASKS}


def run_task(options: RunOptions, case_name: str, config: str, task: Task) -> bool:
    """Returns whether the first call that reaches the client is to `task.expected_tool`."""
    with start_gateway(options, case_name, config) as gateway:
        conversation = ChatConversation(
            ConversationOptions(gateway.url, options.model_name, CATALOG)
        )
        conversation.add_prompt(task.prompt)
        try:
            calls = conversation.send_request()
            outcome = calls[0].name if calls else "no call"
        except SDK_ERRORS as error:
            outcome = str(error)
    if any(exchange.status == 0 for exchange in gateway.upstream_exchanges):
        raise ConnectionError(f"llama-server did not reply in {case_name}: {outcome}")
    is_correct = outcome == task.expected_tool
    label = "ok" if is_correct else "miss"
    print(f"{label:5}{case_name}: {outcome}, rounds: {len(gateway.upstream_exchanges)}", flush=True)
    return is_correct


def measure_accuracy(options: RunOptions, pattern: re.Pattern[str]) -> bool:
    """Runs the cases whose names match `pattern`. Returns `False` if there are none."""
    summaries = []
    for mode, config in CONFIGS_BY_MODE.items():
        for set_name, tasks in TASKS_BY_SET.items():
            tasks_by_name = {f"{mode}/{set_name}/{task.expected_tool}": task for task in tasks}
            results = [
                run_task(options, case_name, config, task)
                for case_name, task in tasks_by_name.items()
                if pattern.search(case_name)
            ]
            if results:
                summaries.append(f"{mode}, {set_name} tasks: {sum(results)} of {len(results)}")
    print("\n".join(summaries) or f"no case name matches {pattern.pattern!r}")
    return bool(summaries)
