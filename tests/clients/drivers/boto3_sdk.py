"""`boto3` on Converse.

The gateway cannot change a signed request, and botocore sends a Bedrock API key only over HTTPS.
So the client sends no credential, and the gateway holds the key.
"""

import json

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from job import Job, serve_jobs


def accumulate_stream(events) -> tuple[dict, str]:
    """Returns the message and the stop reason of a stream; boto3 has no helper for this."""
    blocks, stop_reason = {}, None
    for event in events:
        match event:
            case {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": call}}}:
                blocks[index] = {"toolUse": {**call, "input": ""}}
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                merge_delta(blocks.setdefault(index, {}), delta)
            case {"messageStop": {"stopReason": reason}}:
                stop_reason = reason
    content = [blocks[index] for index in range(len(blocks))]
    for block in content:
        if call := block.get("toolUse"):
            call["input"] = json.loads(call["input"] or "{}")
        if reasoning := block.get("reasoningContent"):
            block["reasoningContent"] = {"reasoningText": {"text": "", **reasoning}}
    return {"role": "assistant", "content": content}, stop_reason


def merge_delta(block: dict, delta: dict) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            merge_delta(block.setdefault(key, {}), value)
        else:
            block[key] = block.get(key, "") + value


def run_conversation(job: Job):
    config = Config(region_name="us-east-1", signature_version=UNSIGNED)
    client = boto3.client("bedrock-runtime", endpoint_url=job.url, config=config)
    specs = [
        {
            "name": tool["name"],
            "description": tool["description"],
            "inputSchema": {"json": tool["input_schema"]},
        }
        for tool in job.tools
    ]
    messages = []
    tools = [{"toolSpec": spec} for spec in specs]
    request = {"modelId": job.model, "messages": messages, "toolConfig": {"tools": tools}}
    for prompt in job.prompts:
        new_items, stop_reason = [{"text": prompt}], "tool_use"
        while stop_reason == "tool_use":
            messages.append({"role": "user", "content": new_items})
            if job.stream:
                message, stop_reason = accumulate_stream(
                    client.converse_stream(**request)["stream"]
                )
            else:
                reply = client.converse(**request)
                message, stop_reason = reply["output"]["message"], reply["stopReason"]
            messages.append(message)
            new_items = [
                {
                    "toolResult": {
                        "toolUseId": call["toolUseId"],
                        "content": [{"text": job.run_tool(call["name"], call["input"])}],
                    }
                }
                for block in message["content"]
                if (call := block.get("toolUse"))
            ]
        yield "".join(block.get("text", "") for block in message["content"])


serve_jobs(run_conversation)
