"""The longest gap in a small stream while another caller sends heavy requests. Linux only.

    cargo build --release --features cli
    python3 benches/gateway/isolation.py

toolgate runs with one worker thread, so that both callers share it, as they do in nginx. Exits 1 if
a gap exceeds nginx's by MAX_EXTRA_GAP_MS, or if the memory at rest exceeds MAX_RESIDENT_MIB.
"""

import argparse
import asyncio
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import workload
from client import Connection
from compare import print_header, print_row
from heavy_inputs import BUILDERS
from servers import Server, Servers, run_with_servers

MAX_EXTRA_GAP_MS = 20
# The default `limits.cache_bytes`, and 64 MiB.
MAX_RESIDENT_MIB = 128 + 64
REQUESTS_PER_TURN = 3
CONFIG = "threads = 1\n" + (Path(__file__).parents[2] / "examples/toolgate.toml").read_text()


async def send_bodies(port: int, bodies: list[bytes]) -> None:
    connection = await Connection.open(port)
    for body in bodies:
        await connection.post("/second" + workload.PATHS["messages"], body)
    connection.close()


def send_heavy_requests(port: int, name: str, turn: int) -> None:
    """Runs in another process, so that building and writing the bodies delays no stream."""
    seeds = range(turn * REQUESTS_PER_TURN, (turn + 1) * REQUESTS_PER_TURN)
    asyncio.run(send_bodies(port, list(map(BUILDERS[name], seeds))))


async def measure_longest_gap(gateway: Server, load: asyncio.Future[None]) -> float:
    """Streams through `gateway` until `load` is done. Returns the longest gap in milliseconds."""
    tools = workload.build_catalogue(20, None)
    template = workload.build_template(
        "messages", tools, first_turn=False, hosted=True, stream=True
    )
    connection = await Connection.open(gateway.port)
    longest_gap = 0.0
    while not load.done():
        previous_time = time.monotonic()
        async for _ in connection.iter_chunks(template.path, template.build_body(1, "paced")):
            now = time.monotonic()
            longest_gap, previous_time = max(longest_gap, now - previous_time), now
    connection.close()
    await load
    return longest_gap * 1e3


async def run_benchmark(options: argparse.Namespace, servers: Servers) -> bool:
    # Each caller has its own provider, so that only the gateway is shared.
    providers = [servers.start_provider(), servers.start_provider()]
    gateways = [
        servers.start_toolgate(options.toolgate, providers, config=CONFIG),
        servers.start_nginx(providers),
    ]
    print_header("Other caller", "Longest gap, ms: toolgate / nginx", "MiB afterwards")
    has_passed = True
    with ProcessPoolExecutor(1) as executor:
        for name in filter(re.compile(options.filter).search, BUILDERS):
            gaps: dict[Server, list[float]] = {gateway: [] for gateway in gateways}
            for turn in range(options.turns):
                for gateway in gateways:
                    load = executor.submit(send_heavy_requests, gateway.port, name, turn)
                    gaps[gateway].append(
                        await measure_longest_gap(gateway, asyncio.wrap_future(load))
                    )
            await asyncio.sleep(options.rest)
            resident_mib = gateways[0].read_resident_mb() * 1e6 / 2**20
            gap, nginx_gap = map(median, gaps.values())
            print_row(name, f"{gap:.0f} / {nginx_gap:.0f}", f"{resident_mib:.0f}")
            has_passed &= gap < nginx_gap + MAX_EXTRA_GAP_MS and resident_mib < MAX_RESIDENT_MIB
    return has_passed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--toolgate", type=Path, default="target/release/toolgate")
    parser.add_argument("--filter", default="", help="a regular expression for the rows to run")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--rest", type=int, default=12, help="seconds before each memory sample")
    options = parser.parse_args()
    passed = run_with_servers(partial(run_benchmark, options))
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
