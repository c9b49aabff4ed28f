"""Checks the memory use of `toolgate serve` and its concurrent streams. Linux only.

    cargo build --release --features cli
    python3 benches/gateway/soak.py

Exits 1 on an error, if a client receives another client's data, or if memory use exceeds
MAX_GROWTH_RATIO or MAX_IDLE_MB.
"""

import argparse
import asyncio
import re
import sys
from functools import partial
from pathlib import Path
from statistics import mean

import workload
from client import Connection, fetch_provider_counts
from compare import send_requests
from servers import Server, Servers, run_with_servers

MAX_IDLE_MB = 30
# Mean memory use in the last quarter of the run, divided by that in the second. The first quarter
# is excluded because it fills the caches.
MAX_GROWTH_RATIO = 1.15


async def check_stream(
    gateway: Server, template: workload.Template, number: int, barrier: asyncio.Barrier
) -> bool:
    """Runs one turn with a hidden round. Disconnects mid-reply if `number` is a multiple of 10."""
    connection, reply, has_waited = await Connection.open(gateway.port), b"", False
    async for chunk in connection.iter_chunks(template.path, template.build_body(number, "held")):
        reply += chunk
        if b"Holding" in reply and not has_waited:
            has_waited = True
            await barrier.wait()
            if number % 10 == 0:
                break
    connection.close()
    has_only_own_marker = set(re.findall(rb"<(\d+)>", reply)) == {b"%d" % number}
    is_complete = workload.TARGET_TOOL.encode() in reply and (
        b"[DONE]" in reply or b"message_stop" in reply
    )
    return has_only_own_marker and b"ToolSearch" not in reply and is_complete == (number % 10 != 0)


async def check_concurrent_streams(
    provider: Server, gateway: Server, tools: list[workload.Json], stream_count: int
) -> bool:
    templates = [
        workload.build_template(api, tools, first_turn=False, hosted=False, stream=True)
        for api in workload.PATHS
    ]
    barrier, initial_counts = (
        asyncio.Barrier(stream_count + 1),
        await fetch_provider_counts(provider.port),
    )
    async with asyncio.TaskGroup() as group:
        clients = [
            group.create_task(check_stream(gateway, templates[index // 10 % 2], index, barrier))
            for index in range(stream_count)
        ]
        await barrier.wait()
        peak_mb = gateway.read_resident_mb()
        await asyncio.sleep(2)
        await fetch_provider_counts(provider.port, "/release")
    passed_count = sum(client.result() for client in clients)
    counts = await fetch_provider_counts(provider.port) - initial_counts
    disconnect_count = len(range(0, stream_count, 10))
    print(
        f"{counts['held']} concurrent streams in {peak_mb:.0f} MB; {passed_count} of {stream_count} passed"
    )
    print(
        f"{disconnect_count} clients disconnected, and {counts['cancelled']} upstream requests were cancelled"
    )
    return (
        passed_count == stream_count
        and counts["cancelled"] == disconnect_count
        and counts["rounds"] == 2 * stream_count
    )


async def check_memory_growth(
    gateway: Server, tools: list[workload.Json], request_count: int
) -> bool:
    """Sends unique requests, half with a hidden round, and checks MAX_GROWTH_RATIO."""
    request_kinds = [
        (workload.build_template(api, tools, first_turn=action == "call", hosted=False), action)
        for api in workload.PATHS
        for action in ("call", "search")
    ] * 2
    connections = [await Connection.open(gateway.port) for _ in request_kinds]
    samples, batch_size = [], max(1, request_count // 500 // len(request_kinds))
    for _ in range(500):
        await asyncio.gather(
            *(
                send_requests(connection, *kind, batch_size)
                for connection, kind in zip(connections, request_kinds, strict=True)
            )
        )
        samples.append(gateway.read_resident_mb())
    for connection in connections:
        connection.close()
    # Single samples vary as the allocator maps and unmaps pages.
    interval_means = [mean(samples[offset : offset + 50]) for offset in range(0, 500, 50)]
    total_requests = 500 * batch_size * len(request_kinds)
    print(
        f"mean MB in each tenth of {total_requests} requests:",
        *(f"{mb:.1f}" for mb in interval_means),
    )
    return mean(samples[375:]) <= MAX_GROWTH_RATIO * mean(samples[125:250])


async def run_soak_test(options: argparse.Namespace, servers: Servers) -> bool:
    provider, tools = servers.start_provider(), workload.build_catalogue(200, options.catalogue)
    gateway = servers.start_toolgate(options.toolgate, [provider])
    await asyncio.sleep(1)
    print(f"idle after startup: {gateway.read_resident_mb():.0f} MB")
    results = [
        gateway.read_resident_mb() < MAX_IDLE_MB,
        await check_memory_growth(gateway, tools, options.requests),
    ]
    results.append(await check_concurrent_streams(provider, gateway, tools, options.streams))
    await asyncio.sleep(options.rest)
    print(f"idle {options.rest} s after the load: {gateway.read_resident_mb():.0f} MB")
    return all(results) and gateway.read_resident_mb() < MAX_IDLE_MB


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--toolgate", type=Path, default="target/release/toolgate")
    parser.add_argument(
        "--catalogue",
        type=Path,
        help="a JSON list of MCP tools (default: generated tools)",
    )
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument(
        "--rest", type=int, default=75, help="seconds to wait before the last memory sample"
    )
    options = parser.parse_args()
    passed = run_with_servers(partial(run_soak_test, options))
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
