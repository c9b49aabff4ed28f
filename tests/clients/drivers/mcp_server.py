"""A stdio MCP server.

Usage: mcp_server.py OUTPUT_DIRECTORY SERVER_NAME READY_FILE

It serves the tools in OUTPUT_DIRECTORY/tools.json, and creates READY_FILE when they are listed.
"""

import json
import sys
from pathlib import Path

from job import record_call

output_directory = Path(sys.argv[1])
server_name = sys.argv[2]
ready_file = Path(sys.argv[3])
prefix = f"mcp__{server_name}__"
tools = [
    {
        "name": tool["name"].removeprefix(prefix),
        "description": tool["description"],
        "inputSchema": tool["input_schema"],
    }
    for tool in json.loads((output_directory / "tools.json").read_text())
    if tool["name"].startswith(prefix)
]


def handle_request(method: str, params: dict) -> dict:
    match method:
        case "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": server_name, "version": "1"},
            }
        case "tools/list":
            ready_file.touch()
            result = {"tools": tools}
        case "tools/call":
            text = record_call(
                output_directory, prefix + params["name"], params.get("arguments", {})
            )
            result = {"content": [{"type": "text", "text": text}]}
        case "ping":
            result = {}
        case _:
            return {"error": {"code": -32601, "message": f"unknown method {method}"}}
    return {"result": result}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = handle_request(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
