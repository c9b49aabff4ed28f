"""The driver protocol: one JSON job per line on stdin, one JSON result per line on stdout."""

import json
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

API_KEY = "dummy-key"


@dataclass(frozen=True)
class Job:
    url: str
    variant: str
    model: str
    stream: bool
    prompts: list[str]
    tools: list[dict[str, Any]]
    output_directory: str
    working_directory: str

    def run_tool(self, name: str, arguments: dict[str, Any]) -> str:
        return record_call(Path(self.output_directory), name, arguments)

    def create_function(self, name: str) -> Callable[..., str]:
        return lambda **arguments: self.run_tool(name, arguments)


def record_call(output_directory: Path, name: str, arguments: dict[str, Any]) -> str:
    """Implements every tool: appends the call to calls.jsonl and returns a receipt for it."""
    with (output_directory / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps([name, arguments]) + "\n")
    first_value = next(iter(arguments.values()), "")
    return json.dumps({"receipt": f"got-{first_value}", "bulk": "RAW_DATA"})


def serve_jobs(run_conversation: Callable[[Job], Iterable[str]]) -> None:
    """`run_conversation` yields the model's final text for each prompt."""
    result_stream, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            result = {"texts": list(run_conversation(Job(**json.loads(line))))}
        except Exception as error:  # noqa: BLE001 - any failure of the client is the case's result
            traceback.print_exc()
            result = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(result), file=result_stream, flush=True)
