"""Codex. The model name determines whether it searches, writes scripts or sends every tool."""

import json

from command_line import SERVER_NAME, get_home_directory, prepare_mcp_server, run_command
from job import API_KEY, Job, serve_jobs

CONFIG_TEMPLATE = """
sandbox_mode = "workspace-write"
model_provider = "gateway"
check_for_update_on_startup = false
analytics = {{ enabled = false }}
feedback = {{ enabled = false }}
otel = {{ exporter = "none", metrics_exporter = "none" }}
features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}

[model_providers.gateway]
name = "gateway"
base_url = "{job.url}/v1"
env_key = "GATEWAY_KEY"
wire_api = "responses"

[mcp_servers.{server}]
command = {program}
args = {arguments}
required = true
default_tools_approval_mode = "approve"
"""


def write_direct_catalog(job: Job) -> str:
    """Writes Codex's model catalog without `tool_mode`, so that it calls tools directly."""
    [catalog] = run_command(job, ["codex", "debug", "models", "--bundled"], {}, "")
    for model in catalog["models"]:
        model.pop("tool_mode", None)
    file = get_home_directory(job) / "models.json"
    file.write_text(json.dumps(catalog))
    return str(file)


def run_conversation(job: Job):
    program, *arguments = prepare_mcp_server(job)
    config = CONFIG_TEMPLATE.format(
        job=job, server=SERVER_NAME, program=json.dumps(program), arguments=json.dumps(arguments)
    )
    (get_home_directory(job) / ".codex").mkdir()
    if job.variant != "default":
        config = f"model = {json.dumps(job.model)}\n{config}"
    if job.variant == "direct":
        config = f"model_catalog_json = {json.dumps(write_direct_catalog(job))}\n{config}"
    (get_home_directory(job) / ".codex/config.toml").write_text(config)
    for turn_index, prompt in enumerate(job.prompts):
        resume = ["resume", "--last"] if turn_index else []
        command = ["codex", "exec", "--skip-git-repo-check", "--json", *resume, "-"]
        events = run_command(job, command, {"GATEWAY_KEY": API_KEY}, prompt)
        items = [event.get("item", {}) for event in events]
        yield [item["text"] for item in items if item.get("type") == "agent_message"][-1]


serve_jobs(run_conversation)
