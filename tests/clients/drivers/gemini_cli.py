"""Gemini CLI, authenticated with an API key."""

import json

from command_line import SERVER_NAME, get_home_directory, prepare_mcp_server, run_command
from job import API_KEY, Job, serve_jobs


def write_settings(job: Job) -> None:
    program, *arguments = prepare_mcp_server(job)
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "mcpServers": {SERVER_NAME: {"command": program, "args": arguments}},
    }
    settings_directory = get_home_directory(job) / ".gemini"
    settings_directory.mkdir()
    (settings_directory / "settings.json").write_text(json.dumps(settings))


def join_final_text(events: list[dict]) -> str:
    """Returns the assistant text after the last tool result."""
    text = ""
    for event in events:
        if event["type"] == "tool_result":
            text = ""
        elif event["type"] == "message" and event["role"] == "assistant":
            text += event["content"]
    return text


def run_conversation(job: Job):
    write_settings(job)
    environment = {
        "GOOGLE_GEMINI_BASE_URL": job.url,
        "GEMINI_API_KEY": API_KEY,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    options = ["--model", job.model, "--approval-mode", "yolo", "--output-format", "stream-json"]
    for turn_index, prompt in enumerate(job.prompts):
        resume = ["--resume", "latest"] if turn_index else []
        yield join_final_text(run_command(job, ["gemini", *options, *resume], environment, prompt))


serve_jobs(run_conversation)
