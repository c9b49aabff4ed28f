"""The base class of scenarios, with the checks that apply to all of them.

A scenario's prompts are directives for the simulated model; tests/support/model.rs lists them.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ..clients import Client, Setup
from ..proxy import Exchange
from ..tools import CORE_TOOLS, load_catalog


@dataclass
class Transcript:
    """A finished conversation, as recorded by each participant."""

    final_texts: list[str]
    executed_calls: list[list]
    exchanges: list[Exchange]
    audit_records: list[dict]
    upstream_requests: list[dict]

    def list_audit_records(self, record_type: str) -> list[dict]:
        return [record for record in self.audit_records if record["type"] == record_type]

    def list_completed_requests(self) -> list[dict]:
        records = self.list_audit_records("request")
        return [record for record in records if record["outcome"] == "completed"]

    def list_model_outputs(self) -> list[dict]:
        return [output for request in self.upstream_requests for output in request["acts"]]

    def was_sent_upstream(self, text: str) -> bool:
        escaped_text = json.dumps(text)[1:-1]
        bodies = (json.dumps(request["body"]) for request in self.upstream_requests)
        return any(escaped_text in body for body in bodies)


class Scenario(ExitStack):
    """A context manager, which removes `working_directory` on exit."""

    restarts_gateway = False
    loses_journal = False
    # Printed after the case name.
    measurement = ""
    # Set if the case misses a target for a reason that docs/clients.md gives.
    known_limit = ""
    prompts: list[str]

    def __init__(self, client: Client, setup: Setup, catalog_file: Path | None, tool_count: int):
        super().__init__()
        self.client = client
        self.setup = setup
        self.deferred_tools = load_catalog(catalog_file, tool_count)
        self.tools = CORE_TOOLS + self.deferred_tools
        # Outside the repository, which the CLIs would otherwise treat as their project.
        temporary_directory = TemporaryDirectory(prefix="toolgate-project-")
        self.working_directory = Path(self.enter_context(temporary_directory))

    def build_policy(self) -> str:
        """Returns the policy tables of the gateway's configuration file."""
        raise NotImplementedError

    def build_config(self) -> str:
        return f"[loading]\n{self.setup.loading}\n{self.build_policy()}\n"

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        """Yields a message for each check that fails."""
        yield from self.find_history_failures(transcript)
        yield from self.find_client_errors(transcript)
        for request in transcript.upstream_requests:
            if "dummy-" not in json.dumps(request["headers"]):
                yield "an upstream request had no credential"
        exchanges = [exchange for exchange in transcript.exchanges if exchange.status != 426]
        if len({(exchange.path, exchange.request) for exchange in exchanges}) < len(exchanges):
            yield "the client repeated a request"
        run_ids = {record["run"] for record in transcript.list_audit_records("request")}
        if self.restarts_gateway and len(run_ids) != len(exchanges):
            yield "a gateway process served more than one request"

    def find_client_errors(self, transcript: Transcript) -> Iterator[str]:
        # 426 makes a client that tried a WebSocket fall back to HTTP.
        errors = [each for each in transcript.exchanges if each.status not in (200, 426)]
        if self.client.variant == "threaded-runner":
            # The gateway rejects each new runner's thread, and the runner retries without one.
            rejections = [error for error in errors if b"thread_unsupported_request" in error.reply]
            errors = [error for error in errors if error not in rejections[: len(self.prompts)]]
        for error in errors:
            yield f"the client received status {error.status}: {error.reply[:300]}"

    def find_history_failures(self, transcript: Transcript) -> Iterator[str]:
        """Checks that the provider received the history that it had produced."""
        for request in transcript.upstream_requests:
            if request["rejection"]:
                yield f"the provider rejected {request['path']}: {request['rejection']}"
            if request["dropped_reasoning"]:
                yield "the provider dropped reasoning because the preceding prompt changed"
        if any(record["journal_miss"] for record in transcript.list_audit_records("request")):
            yield "the audit log reports a journal miss"


def format_prompt(directives: Iterable[str]) -> str:
    return "".join(f"sim: {directive}\n" for directive in directives)
