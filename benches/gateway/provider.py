"""A mock provider that performs the action named by the marker in a request.

It does not validate requests, to minimize its CPU use. Actions:

    call    some text and a call to Read
    search  a call to ToolSearch if that is offered and not yet made, else to TARGET_TOOL
    script  a call to ToolScript if that is offered and not yet made, else to Read
    rounds  the calls that follow the colon for this round, else a call to Read
    paced   a stream of text deltas, each with its send timestamp
    held    as search, streamed; the last round stops after its first text until POST /release

The response to /echo/HEX is the JSON that HEX encodes.
"""

import asyncio
import base64
import gzip
import json
import sys
import time
from collections import Counter

from client import GZIP_MAGIC
from workload import MARKER, TARGET_TOOL, Json

PACED_DELTA_COUNT = 20
Call = tuple[str, str, Json]


def _build_reply(is_chat: bool, number: str, text: str, call: Call) -> Json:
    call_id, name, arguments = call
    if is_chat:
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        message = {"role": "assistant", "content": text, "tool_calls": calls}
        return {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
            "usage": {
                "prompt_tokens": 9000,
                "completion_tokens": 40,
                "total_tokens": 9040,
            },
        }
    tool_use = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": text}, tool_use],
        "stop_reason": "tool_use",
        "stop_sequence": None,
        "usage": {"input_tokens": 9000, "output_tokens": 40},
    }


def _encode_event(data: Json) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _encode_stream(is_chat: bool, reply: Json) -> tuple[bytes, bytes, bytes]:
    """Returns the events before the text, a text delta with a `%s` placeholder, and the rest."""
    if is_chat:

        def encode_chunk(delta: Json, finish_reason: str | None = None) -> bytes:
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            return _encode_event(
                {
                    **reply,
                    "object": "chat.completion.chunk",
                    "choices": choices,
                    "usage": None,
                }
            )

        call = {"index": 0, **reply["choices"][0]["message"]["tool_calls"][0]}
        end = (
            encode_chunk({"tool_calls": [call]})
            + encode_chunk({}, "tool_calls")
            + b"data: [DONE]\n\n"
        )
        return (
            encode_chunk({"role": "assistant", "content": ""}),
            encode_chunk({"content": "%s"}),
            end,
        )

    def encode_block_event(stage: str, index: int, **members: Json) -> bytes:
        return _encode_event({"type": f"content_block_{stage}", "index": index, **members})

    tool_use = reply["content"][1]
    start = _encode_event(
        {
            "type": "message_start",
            "message": {**reply, "content": [], "stop_reason": None},
        }
    )
    start += encode_block_event("start", 0, content_block={"type": "text", "text": ""})
    end = encode_block_event("stop", 0) + encode_block_event(
        "start", 1, content_block={**tool_use, "input": {}}
    )
    end += encode_block_event(
        "delta",
        1,
        delta={"type": "input_json_delta", "partial_json": json.dumps(tool_use["input"])},
    )
    stop = {"stop_reason": "tool_use", "stop_sequence": None}
    end += encode_block_event("stop", 1) + _encode_event(
        {"type": "message_delta", "delta": stop, "usage": reply["usage"]}
    )
    end += _encode_event({"type": "message_stop"})
    return start, encode_block_event("delta", 0, delta={"type": "text_delta", "text": "%s"}), end


def _select_call(body: bytes, number: str, action: str) -> Call:
    if action == "script":
        if b'"ToolScript"' in body and b"script_" + number.encode() not in body:
            code = "text(describe(ALL_TOOLS.find(t => /an outage/.test(t.description)).name))"
            return f"script_{number}", "ToolScript", {"code": code}
        action = "call"
    if action not in ("search", "held"):
        return f"call_{number}", "Read", {"file_path": f"/work/<{number}>"}
    if b'"ToolSearch"' in body and f'"search_{number}"'.encode() not in body:
        return f"search_{number}", "ToolSearch", {"query": "escalate an outage"}
    arguments = {"ticket": f"<{number}>"}
    if b"Call these through ToolCall" in body:
        return f"call_{number}", "ToolCall", {"name": TARGET_TOOL, "arguments": arguments}
    return f"call_{number}", TARGET_TOOL, arguments


def _list_round_calls(body: bytes, encoded_rounds: str) -> list[Json]:
    """Returns the Messages blocks for the first scripted round whose calls `body` does not have."""
    rounds = json.loads(base64.b64decode(encoded_rounds))
    for round_index, calls in enumerate(rounds):
        if b'"round_%d_0"' % round_index not in body:
            return [
                {
                    "type": "tool_use",
                    "id": f"round_{round_index}_{index}",
                    "name": name,
                    "input": arguments,
                }
                for index, (name, arguments) in enumerate(calls)
            ]
    return []


class Provider:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.released = asyncio.Event()

    async def handle_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            while not writer.is_closing():
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = head.partition(b"content-length:")[2].partition(b"\r")[0]
                body = await reader.readexactly(int(length or 0))
                await self.handle_request(head.split()[1], body, reader, writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()

    async def handle_request(
        self,
        path: bytes,
        body: bytes,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        if path == b"/release":
            self.released.set()
        if path.startswith(b"/echo/"):
            return self.send_json(writer, json.loads(bytes.fromhex(path.decode().split("/")[2])))
        if body.startswith(GZIP_MAGIC):
            body = gzip.decompress(body)
        marker_offset = body.find(MARKER)
        if marker_offset < 0:
            return self.send_json(writer, self.counts)
        number, action = (
            body[marker_offset + len(MARKER) : body.index(b"]]", marker_offset)].decode().split()
        )
        self.counts.update(rounds=1, bytes=len(body))
        is_chat, call = path.endswith(b"/completions"), _select_call(body, number, action)
        reply = _build_reply(is_chat, number, f"About <{number}>.", call)
        action, _, encoded_rounds = action.partition(":")
        if action == "rounds":
            reply["content"] = _list_round_calls(body, encoded_rounds) or reply["content"]
        if action in ("call", "search", "script", "rounds"):
            return self.send_json(writer, reply)

        def write_chunk(data: bytes) -> None:
            writer.write(b"%x\r\n%s\r\n" % (len(data), data))

        start, text, end = _encode_stream(is_chat, reply)
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        write_chunk(start)
        if action == "paced":
            for _ in range(PACED_DELTA_COUNT):
                await asyncio.sleep(0.002)
                write_chunk(text % (b"sent@%d@" % time.monotonic_ns()))
            await asyncio.sleep(0.002)
        elif call[1] != "ToolSearch":
            write_chunk(text % f"Holding <{number}>.".encode())
            self.counts["held"] += 1
            await self.released.wait()
            if reader.at_eof() or writer.is_closing():
                self.counts["cancelled"] += 1
                return writer.close()
        write_chunk(end)
        return write_chunk(b"")

    def send_json(self, writer: asyncio.StreamWriter, value: Json) -> None:
        body = json.dumps(value).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        writer.write(head % len(body) + body)


async def main(port: int) -> None:
    server = await asyncio.start_server(
        Provider().handle_connection, "127.0.0.1", port, limit=1 << 22, backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
