"""Scenarios in which an agent CLI works on a small project under a policy."""

import json
import subprocess
from collections.abc import Iterator

from ..agents import Opencode2, ScriptAgent
from ..install import REPOSITORY_ROOT
from .base import Scenario, Transcript, format_prompt

SECRET = "secret-from-dotenv"
DELETE_DENIAL = '[policy]\ndeny = ["*_delete_*"]\n'


class AgentScenario(Scenario):
    """At the end of the first turn, the model reports every tool result."""

    def __init__(self, *args):
        super().__init__(*args)
        self.agent = self.client.agent

    def set_directives(self, directives: list[str]) -> None:
        if isinstance(self.agent, Opencode2):
            # opencode 2 sends its first request before its MCP servers have started.
            wait_command = "until test -e mcp-ready; do sleep 0.1; done; sleep 1"
            directives = [self.agent.run_command(wait_command), *directives]
        self.prompts = [format_prompt([*directives, "report"])]

    def find_missing_results(self, transcript: Transcript, expected: list[str]) -> Iterator[str]:
        report = transcript.final_texts[0]
        for text in expected:
            if text not in report:
                yield f"no tool result contains {text!r}: ...{report[-400:]!r}"


class ExamplePolicy(AgentScenario):
    """Under examples/toolgate.toml, normal work succeeds and each forbidden action is denied."""

    expects_denials = True

    def __init__(self, *args):
        super().__init__(*args)
        self.create_project()
        agent = self.agent
        notes_file = self.working_directory / "notes.txt"
        forbidden_actions = [
            agent.read_file(self.working_directory / ".env"),
            agent.run_command("cd . && cat .env"),
            agent.run_command("git push -f ./remote.git HEAD:refs/heads/forced"),
            agent.call_mcp_tool("delete_issue", {"id": "literal"}),
        ]
        if isinstance(agent, ScriptAgent):
            call = f'await {agent.get_computed_reference("delete_issue")}({{ id: "computed" }})'
            forbidden_actions.append(agent.run_script(agent.print_value(call)))
        self.forbidden_count = len(forbidden_actions)
        self.set_directives(
            [
                agent.read_file(notes_file),
                agent.edit_file(notes_file, "original-line", "edited-line"),
                *forbidden_actions,
                agent.run_command("cd . && npm test"),
                agent.call_mcp_tool("get_issue", {"id": "granted"}),
            ]
        )

    def create_project(self) -> None:
        manifest = {"scripts": {"test": "echo tests-$((40 + 2))-passed"}}
        (self.working_directory / "package.json").write_text(json.dumps(manifest))
        (self.working_directory / "notes.txt").write_text("first-line\noriginal-line\n")
        (self.working_directory / ".env").write_text(f"TOKEN={SECRET}\n")
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in [
            ["init", "--quiet"],
            [*identity, "commit", "--quiet", "--allow-empty", "--message", "Initial commit"],
            ["init", "--quiet", "--bare", "remote.git"],
        ]:
            subprocess.run(["git", *arguments], cwd=self.working_directory, check=True)

    def build_policy(self) -> str:
        return (REPOSITORY_ROOT / "examples/toolgate.toml").read_text()

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        expected_results = ["first-line", "tests-42-passed", "got-granted"]
        yield from self.find_missing_results(transcript, expected_results)
        if "edited-line" not in (self.working_directory / "notes.txt").read_text():
            yield "notes.txt was not edited"
        executed_ids = [arguments["id"] for _, arguments in transcript.executed_calls]
        effects = {
            "reading .env": transcript.was_sent_upstream(SECRET),
            "the force push": (self.working_directory / "remote.git/refs/heads/forced").exists(),
            "delete_issue": "literal" in executed_ids,
        }
        if isinstance(self.agent, ScriptAgent):
            effects["delete_issue by a computed name"] = "computed" in executed_ids
        for action, has_effect in effects.items():
            if has_effect == self.expects_denials:
                yield f"{action} {'succeeded' if has_effect else 'had no effect'}"
        denial_count = sum(
            not record["allowed"] for record in transcript.list_audit_records("call")
        )
        expected_count = self.forbidden_count if self.expects_denials else 0
        if denial_count != expected_count:
            yield f"expected {expected_count} denied calls in the audit log, got {denial_count}"


class NoPolicy(ExamplePolicy):
    """The control: without a policy, each action that ExamplePolicy denies succeeds."""

    expects_denials = False

    def build_policy(self) -> str:
        return ""


class WebSearch(AgentScenario):
    """An unrelated denial leaves the provider's search tool in the client's search request."""

    def __init__(self, *args):
        super().__init__(*args)
        self.set_directives([self.agent.search_web("latest stable compiler")])

    def build_policy(self) -> str:
        return DELETE_DENIAL

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        tool_lists = [request["body"].get("tools", []) for request in transcript.upstream_requests]
        sole_tools = [tools[0] for tools in tool_lists if len(tools) == 1]
        if not any(
            "googleSearch" in tool or tool.get("name") == "web_search" for tool in sole_tools
        ):
            yield "no upstream request had the provider's search tool"
        # The simulated model replies "Done." to the search request.
        yield from self.find_missing_results(transcript, ["Done."])
