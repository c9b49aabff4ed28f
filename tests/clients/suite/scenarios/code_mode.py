"""Scenarios in which the gateway runs the model's script (`mode = "code"`)."""

import json
import re
from collections.abc import Iterator

from ..tools import build_arguments, get_summary
from .base import Transcript, format_prompt
from .deferral import DeferralScenario

# Upstream rounds per client request: the prompt, two results, the third result, the next turn.
EXPECTED_ROUND_COUNTS = [1, 0, 1, 1]


class Script(DeferralScenario):
    """Finds a tool by description, calls two tools concurrently and a third with their results."""

    def __init__(self, *args):
        super().__init__(*args)
        first_tool, second_tool, third_tool = self.granted_tools
        calls = [(first_tool, "a1"), (second_tool, "b2"), (third_tool, "got-a1+got-b2")]
        self.expected_calls = [
            [tool["name"], build_arguments(tool, value)] for tool, value in calls
        ]
        first_arguments, second_arguments, third_arguments = (
            arguments for _, arguments in self.expected_calls
        )
        third_members = ", ".join(f"{json.dumps(key)}: receipts" for key in third_arguments)
        source = f"""
            const summary = {json.dumps(get_summary(first_tool))};
            const found = ALL_TOOLS.find((tool) => tool.description.includes(summary));
            const [first, second] = await Promise.all([
              tools[found.name]({json.dumps(first_arguments)}),
              tools[{json.dumps(self.get_client_name(second_tool))}]({json.dumps(second_arguments)}),
            ]);
            const receipts = first.receipt + "+" + second.receipt;
            const third = await tools[{json.dumps(self.get_client_name(third_tool))}]({{ {third_members} }});
            text(`${{found.name}} of ${{ALL_TOOLS.length}}: ${{third.receipt}}`);
        """
        self.prompts = [
            format_prompt([f"script {source.strip()}", "report"]),
            format_prompt(["say Goodbye."]),
        ]

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        if sorted(transcript.executed_calls) != sorted(self.expected_calls):
            yield f"unexpected executed calls: {transcript.executed_calls}"
        expected_output = (
            rf"{self.get_client_name(self.granted_tools[0])} of \d+: got-got-a1\+got-b2"
        )
        report, last_text = transcript.final_texts
        if not re.search(expected_output, report) or last_text != "Goodbye.":
            yield f"unexpected final texts: {transcript.final_texts}"
        round_counts = [len(record["rounds"]) for record in transcript.list_completed_requests()]
        if round_counts != EXPECTED_ROUND_COUNTS:
            yield f"expected {EXPECTED_ROUND_COUNTS} upstream rounds, got {round_counts}"
        if transcript.was_sent_upstream("RAW_DATA"):
            yield "a tool result that the script did not print was sent upstream"


class RestartedScript(Script):
    restarts_gateway = True
