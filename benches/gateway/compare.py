"""CPU per request, memory and stream delay of `toolgate serve`, compared with nginx and SMG.

All gateways proxy one mock provider. Each repetition measures them in random order, so that noise
affects them equally. A result is the median over the repetitions. Linux only.

    cargo build --release --features cli
    python3 -m venv target/smg && target/smg/bin/pip install smg
    python3 benches/gateway/compare.py --smg-python target/smg/bin/python
"""

import argparse
import asyncio
import gzip
import itertools
import random
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import workload
from client import Connection, fetch_provider_counts
from servers import DENY_RULE, Server, Servers, run_with_servers

REQUEST_NUMBERS = itertools.count(10**9)


@dataclass(frozen=True)
class Case:
    action: str = "call"
    first_turn: bool = False
    connections: int = 1
    compressed: bool = False


CASES = {
    "repeat": Case(),  # One history, with a last message that differs each time.
    "new": Case(first_turn=True),
    "search": Case(action="search"),  # toolgate makes two upstream requests for each.
    "parallel": Case(connections=64),
    "gzip": Case(compressed=True),  # nginx does not decode it.
    "script": Case(action="script"),  # Two upstream requests, if --config sets code mode.
}
DEFAULT_CASES = ["repeat", "new", "search", "parallel", "stream"]


async def send_requests(
    connection: Connection,
    template: workload.Template,
    action: str,
    request_count: int,
    compressed: bool = False,
) -> None:
    expected_tool = workload.TARGET_TOOL if action == "search" else "Read"
    for number in itertools.islice(REQUEST_NUMBERS, request_count):
        body = template.build_body(number, action)
        reply = await connection.post(template.path, gzip.compress(body, 1) if compressed else body)
        if f'"{expected_tool}"'.encode() not in reply or b"<%d>" % number not in reply:
            raise RuntimeError(
                f"expected a call to {expected_tool} for request {number}: {reply[:600]!r}"
            )


async def measure_cpu(
    provider: Server,
    gateways: list[Server],
    template: workload.Template,
    case: Case,
    repetition_count: int,
) -> list[str]:
    """Returns the table cells for `case`. Each ratio is `gateways[0]` to another gateway."""
    batch_size = 25 if case.connections == 1 else 2
    request_count = batch_size * case.connections
    pools = {
        gateway: [await Connection.open(gateway.port) for _ in range(case.connections)]
        for gateway in gateways
    }
    cpu_samples: dict[Server, list[float]] = defaultdict(list)
    peak_mb: dict[Server, float] = defaultdict(float)
    subject, *others = gateways
    rounds = sent = 0.0
    for _ in range(repetition_count + 1):
        for gateway in random.sample(gateways, len(gateways)):
            counts, start_seconds = (
                await fetch_provider_counts(provider.port),
                gateway.read_cpu_seconds(),
            )
            await asyncio.gather(
                *(
                    send_requests(connection, template, case.action, batch_size, case.compressed)
                    for connection in pools[gateway]
                )
            )
            counts = await fetch_provider_counts(provider.port) - counts
            cpu_samples[gateway].append(
                (gateway.read_cpu_seconds() - start_seconds) / counts["rounds"]
            )
            peak_mb[gateway] = max(peak_mb[gateway], gateway.read_resident_mb())
            if gateway is subject:
                rounds, sent = (
                    counts["rounds"] / request_count,
                    counts["bytes"] / counts["rounds"],
                )
    for connection in itertools.chain(*pools.values()):
        connection.close()
    # The first repetition is a warm-up.
    warm_samples = {gateway: times[1:] for gateway, times in cpu_samples.items()}
    ratios = (
        median(a / b for a, b in zip(warm_samples[subject], warm_samples[other], strict=True))
        for other in others
    )
    return [
        f"{len(template.build_body(0, case.action)) / 1e3:.0f} / {sent / 1e3:.0f}",
        f"{rounds:g}",
        " / ".join(f"{median(warm_samples[gateway]) * 1e6:.0f}" for gateway in gateways),
        " / ".join(f"{ratio:.3g}" for ratio in ratios),
        " / ".join(f"{peak_mb[gateway]:.0f}" for gateway in gateways),
    ]


async def measure_stream_delay(
    provider: Server, gateways: list[Server], template: workload.Template, repetition_count: int
) -> list[str]:
    """Returns the table cells for the latency that each gateway adds to a text delta."""
    connections = {server: await Connection.open(server.port) for server in [provider, *gateways]}
    delays: dict[Server, list[int]] = defaultdict(list)
    for number in itertools.islice(REQUEST_NUMBERS, repetition_count * 3):
        for server in random.sample(list(connections), len(connections)):
            async for chunk in connections[server].iter_chunks(
                template.path, template.build_body(number, "paced")
            ):
                now = time.monotonic_ns()
                delays[server] += [now - int(sent) for sent in re.findall(rb"sent@(\d+)@", chunk)]
    for connection in connections.values():
        connection.close()
    direct_delay = median(delays[provider])
    subject, *others = added_delays = [
        median(delays[gateway]) - direct_delay for gateway in gateways
    ]
    return [
        f"{direct_delay / 1e3:.0f}",
        " / ".join(f"{nanoseconds / 1e3:.0f}" for nanoseconds in added_delays),
        " / ".join(f"{subject / other:.3g}" if other > 0 else "-" for other in others),
    ]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


async def compare_gateways(options: argparse.Namespace, api: str, servers: Servers) -> None:
    provider = servers.start_provider()
    config = options.config.read_text() if options.config else DENY_RULE
    gateways = [
        servers.start_toolgate(options.toolgate, [provider], config=config),
        servers.start_nginx([provider]),
    ]
    if options.smg_python:
        gateways.append(servers.start_smg(options.smg_python, api, provider))
    if options.against:
        gateways.append(servers.start_toolgate(options.against, [provider], "against", config))
    names = [gateway.name for gateway in gateways]
    all_names, others = " / ".join(names), " / ".join(names[1:])
    catalogues = [workload.build_catalogue(count, options.catalogue) for count in options.tools]
    print_header(
        api,
        "Tools",
        "KB in / out",
        "Rounds",
        f"CPU µs a round: {all_names}",
        f"Ratio to {others}",
        f"MB: {all_names}",
    )
    for name, tools in itertools.product(
        [name for name in options.cases if name in CASES], catalogues
    ):
        case = CASES[name]
        template = workload.build_template(
            api, tools, first_turn=case.first_turn, hosted=case.action != "search"
        )
        print_row(
            name,
            len(tools),
            *await measure_cpu(provider, gateways, template, case, options.turns),
        )
    if "stream" in options.cases:
        print_header(api, "Tools", "Direct µs", f"Added µs: {all_names}", f"Ratio to {others}")
        for tools in catalogues:
            template = workload.build_template(
                api, tools, first_turn=False, hosted=True, stream=True
            )
            print_row(
                "stream",
                len(tools),
                *await measure_stream_delay(provider, gateways, template, options.turns),
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--toolgate", type=Path, default="target/release/toolgate")
    parser.add_argument("--against", type=Path, help="another build of toolgate to compare with")
    parser.add_argument("--smg-python", type=Path, help="a Python that has the smg package")
    parser.add_argument(
        "--catalogue",
        type=Path,
        help="a JSON list of MCP tools (default: generated tools)",
    )
    parser.add_argument(
        "--apis", nargs="+", choices=list(workload.PATHS), default=list(workload.PATHS)
    )
    parser.add_argument("--tools", nargs="+", type=int, default=[20, 200, 1000])
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "stream"], default=DEFAULT_CASES)
    parser.add_argument(
        "--config", type=Path, help="toolgate's policy and settings (default: one deny rule)"
    )
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    for api in options.apis:
        run_with_servers(partial(compare_gateways, options, api))


if __name__ == "__main__":
    main()
