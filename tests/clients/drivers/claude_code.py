"""Claude Code, with its own tool search enabled or disabled."""

import json

from command_line import SERVER_NAME, prepare_mcp_server, run_command
from job import API_KEY, Job, serve_jobs


def run_conversation(job: Job):
    environment = {
        "ANTHROPIC_BASE_URL": job.url,
        "ANTHROPIC_API_KEY": API_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
    }
    if job.variant == "search-off":
        environment["ENABLE_TOOL_SEARCH"] = "false"
    program, *arguments = prepare_mcp_server(job)
    servers = json.dumps({"mcpServers": {SERVER_NAME: {"command": program, "args": arguments}}})
    options = ["--model", job.model, "--mcp-config", servers, "--strict-mcp-config"]
    options += [
        "--allowedTools",
        f"mcp__{SERVER_NAME},Bash,Read,Edit,WebSearch",
        "--output-format",
        "json",
    ]
    for turn_index, prompt in enumerate(job.prompts):
        resume = ["--continue"] if turn_index else []
        events = run_command(job, ["claude", "-p", *options, *resume], environment, prompt)
        yield events[-1]["result"]


serve_jobs(run_conversation)
