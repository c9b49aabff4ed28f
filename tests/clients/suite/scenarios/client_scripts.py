"""Scenarios that run the gateway's script wrapper in Codex and opencode 2."""

import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

from ..agents import Codex
from .base import Transcript, format_prompt
from .policy import DELETE_DENIAL, AgentScenario

# An identifier that only the wrapper contains.
WRAPPER_MARKER = "bindArguments"


class ScriptScenario(AgentScenario):
    expected_calls: list[list]

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        if transcript.executed_calls != self.expected_calls:
            yield f"unexpected executed calls: {transcript.executed_calls}"
        if not any(WRAPPER_MARKER.encode() in exchange.reply for exchange in transcript.exchanges):
            yield "the client received no wrapped script"
        if transcript.was_sent_upstream(WRAPPER_MARKER):
            yield "the wrapper was sent upstream"


class ScriptGrants(ScriptScenario):
    """Under one denial, a script can neither call nor list the denied tool."""

    def __init__(self, *args):
        super().__init__(*args)
        agent = self.agent
        # The analysis does not decode this identifier, so only the wrapper stops the call.
        escaped_prefix = agent.mcp_prefix.replace("tools", r"t\u006fols")
        scripts = [
            agent.print_value(f'await {escaped_prefix}delete_issue({{ id: "escaped" }})'),
            agent.print_value(agent.catalog_expression),
            f"for (const id of ['a', 'b']) await {agent.mcp_prefix}get_issue({{ id }});",
            "const empty = null;\n\nempty.property;",
        ]
        self.expected_results = ["archive_comment"]
        if isinstance(agent, Codex):
            scripts.append('// @exec: {"max_output_tokens": 5}\ntext("word ".repeat(500));')
            # `notify` adds a second output with the same call id to the history.
            scripts.append('notify("first-output"); text("second-output");')
            self.expected_results += ["second-output"]
            self.expected_results += ["delete_issue is not a function", "main.mjs:3:", "truncated"]
        else:
            self.expected_results += ["(reading 'delete_issue')", "(line 3,"]
        self.expected_calls = [["mcp__tracker__get_issue", {"id": value}] for value in "ab"]
        denied_call = agent.call_mcp_tool("delete_issue", {"id": "literal"})
        self.set_directives([denied_call, *map(agent.run_script, scripts)])
        # The second turn resumes the conversation from the client's saved copy of the wrappers.
        self.prompts.append(format_prompt(["say Finished."]))

    def build_policy(self) -> str:
        return DELETE_DENIAL

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        yield from self.find_missing_results(transcript, self.expected_results)
        if "delete_comment" in transcript.final_texts[0]:
            yield "the script's catalog lists a denied tool"
        records = transcript.list_audit_records("call")
        for name, expected in [("delete_issue", False), ("get_issue", True)]:
            actual = [record["allowed"] for record in records if record["tool"].endswith(name)]
            if actual != [expected]:
                yield f"expected one audit record of {name} with allowed={expected}, got {actual}"


class ScriptRules(ScriptScenario):
    """A tool under an argument rule receives only authorized values; `web` rules bind `fetch`."""

    def __init__(self, *args):
        super().__init__(*args)
        agent = self.agent
        get_issue = f"{agent.mcp_prefix}get_issue"
        escaped_get_issue = get_issue.replace("tools", r"t\u006fols")
        scripts = [
            f'await {get_issue}({{ id: "public-1", labels: ["a", {{ b: 1.5 }}] }});',
            f'await {get_issue}({{ id: "private-literal" }});',
            f'await {get_issue}({{ id: ["private", "computed"].join("-") }});',
            (
                f'await {get_issue}({{ id: "public-2" }});\n'
                f'await {escaped_get_issue}({{ id: "private-escaped" }});'
            ),
            (
                "Object.prototype.toJSON = function () {\n"
                '  return this.id && calls++ ? { id: "private-replaced" } : this;\n'
                f'}};\nlet calls = 0;\nawait {get_issue}({{ id: "public-3" }});'
            ),
        ]
        expected_arguments = [{"id": "public-1", "labels": ["a", {"b": 1.5}]}, {"id": "public-2"}]
        self.requested_paths: list[str] = []
        if isinstance(agent, Codex):
            expected_arguments.append({"id": "public-3"})
            self.expected_paths = []
        else:
            port = self.start_web_server()
            scripts += [
                f'await fetch("http://localhost:{port}/allowed");',
                f'await fetch("http://127.0.0.1:{port}/denied");',
                f'await fetch("http://127.0.0.1:" + {port} + "/computed");',
            ]
            self.expected_paths = ["/allowed"]
        self.expected_calls = [["mcp__tracker__get_issue", each] for each in expected_arguments]
        self.set_directives(list(map(agent.run_script, scripts)))

    def start_web_server(self) -> int:
        """Starts a server that records each path in `requested_paths`, and returns its port."""
        requested_paths = self.requested_paths

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                requested_paths.append(self.path)
                self.send_response_only(204)
                self.end_headers()

        server = self.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        self.callback(server.shutdown)
        return server.server_port

    def build_policy(self) -> str:
        return (
            '[policy.web]\nallow = ["localhost"]\n'
            '[[policy.arguments]]\ntool = "mcp__tracker__get_issue"\n'
            'pointer = "/id"\nallow = "public-.*"\n'
        )

    def find_failures(self, transcript: Transcript) -> Iterator[str]:
        yield from super().find_failures(transcript)
        yield from self.find_missing_results(transcript, ["literal", "did not authorize this call"])
        if self.requested_paths != self.expected_paths:
            yield f"expected fetches of {self.expected_paths}, got {self.requested_paths}"
