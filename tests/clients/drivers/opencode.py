"""The configuration and the turn loop that opencode 1 and opencode 2 share."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from command_line import SERVER_NAME, prepare_mcp_server, run_command
from job import API_KEY, Job

DISABLED_FEATURES = [
    "AUTOUPDATE",
    "MODELS_FETCH",
    "LSP_DOWNLOAD",
    "DEFAULT_PLUGINS",
    "CLAUDE_CODE",
    "SHARE",
]
ENVIRONMENT = {f"OPENCODE_DISABLE_{feature}": "1" for feature in DISABLED_FEATURES}
PROVIDER_NAMES = {"messages": "anthropic", "responses": "openai", "chat": "gateway"}


def write_config(job: Job) -> None:
    provider_name = PROVIDER_NAMES[job.variant]
    options = {"baseURL": f"{job.url}/v1", "apiKey": API_KEY}
    provider = {"options": options, "models": {job.model: {}}}
    if job.variant == "chat":
        provider["npm"] = "@ai-sdk/openai-compatible"
    config = {
        "model": f"{provider_name}/{job.model}",
        "enabled_providers": [provider_name],
        "provider": {provider_name: provider},
        "mcp": {SERVER_NAME: {"type": "local", "command": prepare_mcp_server(job)}},
        # By default opencode itself rejects a read of .env, which would mask a gateway failure.
        "permission": {"read": "allow"},
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
    }
    (Path(job.working_directory) / "opencode.json").write_text(json.dumps(config))


def run_conversation(job: Job, package: str, options: list[str]) -> Iterator[str]:
    """Runs the executable of the npm `package`; both major versions name it `opencode`."""
    write_config(job)
    executable = f"{os.environ['NODE_MODULES']}/{package}/bin/opencode.exe"
    for turn_index, prompt in enumerate(job.prompts):
        command = [executable, "run", *options, "--format", "json"]
        command += ["--continue"] if turn_index else ["--title", "test"]
        events = run_command(job, command, ENVIRONMENT, prompt)
        yield [event["part"]["text"] for event in events if event["type"] == "text"][-1]
