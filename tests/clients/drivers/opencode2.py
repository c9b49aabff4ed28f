"""opencode 2, which calls MCP tools from scripts. `--standalone` starts no background service."""

from job import serve_jobs
from opencode import run_conversation

serve_jobs(lambda job: run_conversation(job, "@opencode/cli", ["--standalone"]))
