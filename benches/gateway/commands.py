"""CPU time of the offline commands, relative to parsing the same input with Python's `json`.

cargo build --release --features cli
python3 benches/gateway/commands.py [--catalogue FILE]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import workload

AUDIT_SAMPLE = Path(__file__).parents[2] / "tests/fixtures/audit-v1.jsonl"
CONFIG = '[policy]\ndeny = ["*_delete_*"]\n'
COMMANDS = {
    "rewrite --config config.toml request.json": "request.json",
    "explain --config config.toml request.json": "request.json",
    "check --config config.toml --tools tools.json": "tools.json",
    "search --tools tools.json outage": "tools.json",
    "verify --config config.toml --tools tools.json": "tools.json",
    "report audit.jsonl": "audit.jsonl",
}


def measure_command_seconds(command: list[str], directory: Path) -> float:
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise RuntimeError(f"{command} failed with wait status {status}")
    return usage.ru_utime + usage.ru_stime


def measure_parse_seconds(file: Path) -> float:
    start = time.process_time()
    for line in file.read_bytes().splitlines():
        json.loads(line)
    return time.process_time() - start


def measure_minimum(measure: Callable[[], float]) -> float:
    return min(measure() for _ in range(3))


def write_inputs(directory: Path, tool_count: int, source: Path | None) -> None:
    """Writes `tool_count` tools, a request with them, and about 100 audit records per tool."""
    base_tools = workload.build_catalogue(min(tool_count, 1000), source)
    copy_indexes = range(1, tool_count // 1000)
    tools = base_tools + [
        tool | {"name": f"{tool['name']}{copy_index}"}
        for copy_index in copy_indexes
        for tool in base_tools
    ]
    template = workload.build_template("messages", tools, first_turn=False, hosted=False)
    (directory / "config.toml").write_text(CONFIG)
    (directory / "tools.json").write_text(json.dumps(tools))
    (directory / "request.json").write_bytes(template.build_body(0, "call"))
    sample = AUDIT_SAMPLE.read_text()
    (directory / "audit.jsonl").write_text(sample * (100 * tool_count // sample.count("\n")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toolgate", type=Path, default="target/release/toolgate")
    parser.add_argument("--catalogue", type=Path, help="a JSON list of MCP tools")
    parser.add_argument("--tools", nargs="+", type=int, default=[20, 1000, 10_000])
    options = parser.parse_args()
    rows = {line: [line.split()[0]] for line in COMMANDS}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for tool_count in options.tools:
            write_inputs(directory, tool_count, options.catalogue)
            for line, file in COMMANDS.items():
                command = [str(options.toolgate.resolve()), *line.split()]
                measured = measure_minimum(partial(measure_command_seconds, command, directory))
                baseline = measure_minimum(partial(measure_parse_seconds, directory / file))
                rows[line].append(f"{measured / baseline:.2f} ({measured * 1e3:.0f} ms)")
    titles = ["Command", *(f"{tool_count} tools" for tool_count in options.tools)]
    for cells in [titles, ["---"] * len(titles), *rows.values()]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
