"""opencode 1, which declares MCP tools in its requests."""

from job import serve_jobs
from opencode import run_conversation

serve_jobs(lambda job: run_conversation(job, "opencode-ai", ["--pure"]))
