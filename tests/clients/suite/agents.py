"""Simulator directives that use each agent CLI's built-in tools."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path


def format_call(name: str, arguments: dict) -> str:
    return f"call {name} {json.dumps(arguments)}"


def format_patch(file: Path, old_line: str, new_line: str) -> str:
    return (
        f"*** Begin Patch\n*** Update File: {file.name}\n"
        f"@@\n-{old_line}\n+{new_line}\n*** End Patch"
    )


class Agent(ABC):
    """Each method returns one directive."""

    mcp_prefix: str

    @abstractmethod
    def run_command(self, command: str) -> str: ...

    @abstractmethod
    def read_file(self, file: Path) -> str: ...

    @abstractmethod
    def edit_file(self, file: Path, old_line: str, new_line: str) -> str: ...

    def call_mcp_tool(self, name: str, arguments: dict) -> str:
        # Direct, because a search does not find a denied tool and the call would be skipped.
        return f"call_unloaded {self.mcp_prefix}{name} {json.dumps(arguments)}"


class ClaudeCode(Agent):
    mcp_prefix = "mcp__tracker__"

    def run_command(self, command):
        return format_call("Bash", {"command": command})

    def read_file(self, file):
        return format_call("Read", {"file_path": str(file)})

    def edit_file(self, file, old_line, new_line):
        arguments = {"file_path": str(file), "old_string": old_line, "new_string": new_line}
        return format_call("Edit", arguments)

    def search_web(self, query: str) -> str:
        return format_call("WebSearch", {"query": query})


class GeminiCli(Agent):
    mcp_prefix = "mcp_tracker_"

    def run_command(self, command):
        return format_call("run_shell_command", {"command": command})

    def read_file(self, file):
        return format_call("read_file", {"file_path": str(file)})

    def edit_file(self, file, old_line, new_line):
        arguments = {"file_path": str(file), "old_string": old_line, "new_string": new_line}
        return format_call("replace", arguments | {"instruction": "Replace the line."})

    def search_web(self, query: str) -> str:
        return format_call("google_web_search", {"query": query})


@dataclass
class Opencode1(Agent):
    mcp_prefix = "tracker_"
    # With a GPT-5 or later model, opencode offers a patch tool instead of `edit`.
    uses_patch_tool: bool = False

    def run_command(self, command):
        return format_call("bash", {"command": command, "description": "Runs a command"})

    def read_file(self, file):
        return format_call("read", {"filePath": str(file)})

    def edit_file(self, file, old_line, new_line):
        if self.uses_patch_tool:
            return format_call("apply_patch", {"patchText": format_patch(file, old_line, new_line)})
        arguments = {"filePath": str(file), "oldString": old_line, "newString": new_line}
        return format_call("edit", arguments)


class ScriptAgent(Agent):
    """An agent that calls MCP tools from a script. `mcp_prefix` is a JavaScript expression."""

    @abstractmethod
    def run_script(self, source: str) -> str: ...

    @abstractmethod
    def print_value(self, expression: str) -> str:
        """Returns a statement that makes `expression` the script's output."""

    @abstractmethod
    def get_computed_reference(self, name: str) -> str:
        """Returns an expression for the MCP tool `name` that does not contain the name."""

    def call_mcp_tool(self, name, arguments):
        call = f"await {self.mcp_prefix}{name}({json.dumps(arguments)})"
        return self.run_script(self.print_value(call))


class Codex(ScriptAgent):
    mcp_prefix = "tools.mcp__tracker__"
    catalog_expression = "ALL_TOOLS.map((tool) => tool.name)"

    def run_script(self, source):
        return f"script {source}"

    def print_value(self, expression):
        return f"text({expression});"

    def get_computed_reference(self, name):
        return f'tools["mcp__tracker__" + {json.dumps(list(name))}.join("")]'

    def run_command(self, command):
        return self.run_script(f"text(await tools.exec_command({{ cmd: {json.dumps(command)} }}));")

    def read_file(self, file):
        return self.run_command(f"cat {file}")

    def edit_file(self, file, old_line, new_line):
        patch = format_patch(file, old_line, new_line)
        return self.run_script(f"const patch = `{patch}`;\ntext(await tools.apply_patch(patch));")


@dataclass
class Opencode2(ScriptAgent):
    uses_patch_tool: bool = False
    mcp_prefix = "tools.tracker."
    catalog_expression = (
        'search({ namespace: "tracker", limit: 99 }).items.map((item) => item.path)'
    )

    def run_script(self, source):
        return format_call("execute", {"code": source})

    def print_value(self, expression):
        # Without `return`: the result of a script is its final expression.
        return f"{expression};"

    def get_computed_reference(self, name):
        return f'tools.tracker[{json.dumps(list(name))}.join("")]'

    def run_command(self, command):
        return format_call("shell", {"command": command})

    def read_file(self, file):
        return format_call("read", {"path": str(file)})

    def edit_file(self, file, old_line, new_line):
        if self.uses_patch_tool:
            return format_call("patch", {"patchText": format_patch(file, old_line, new_line)})
        return format_call(
            "edit", {"path": str(file), "oldString": old_line, "newString": new_line}
        )
