"""The servers of one case: client -> `toolgate serve` -> recording proxy -> llama-server."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from suite.proxy import Exchange, RecordingProxy
from suite.servers import ServerProcess

CONFIG_TEMPLATE = """{case_config}
[[upstream]]
url = "{upstream_url}"
[store]
url = "memory"
[timeouts]
upstream = "1h"
[limits]
rounds = {max_hidden_rounds}
"""


@dataclass(frozen=True)
class RunOptions:
    toolgate: Path
    server_address: str
    model_name: str
    max_hidden_rounds: int
    output_directory: Path


@dataclass(frozen=True)
class Gateway:
    url: str
    upstream_exchanges: list[Exchange]


@contextmanager
def start_gateway(options: RunOptions, case_name: str, case_config: str) -> Iterator[Gateway]:
    """Saves the configuration, the log and the upstream traffic in a directory for `case_name`."""
    case_directory = options.output_directory / case_name
    case_directory.mkdir(parents=True, exist_ok=True)
    config_file = case_directory / "toolgate.toml"
    exchanges: list[Exchange] = []
    with RecordingProxy(lambda: options.server_address, exchanges) as proxy:
        config = CONFIG_TEMPLATE.format(
            case_config=case_config,
            upstream_url=proxy.url,
            max_hidden_rounds=options.max_hidden_rounds,
        )
        config_file.write_text(config)
        command = [options.toolgate, "serve", "--listen", "127.0.0.1:0", "--config", config_file]
        with closing(ServerProcess(command, case_directory / "gateway.log")) as process:
            try:
                yield Gateway(f"http://{process.address}", exchanges)
            finally:
                save_exchanges(exchanges, case_directory / "upstream.json")


def save_exchanges(exchanges: list[Exchange], file: Path) -> None:
    records = [
        {
            "request": json.loads(exchange.request),
            "status": exchange.status,
            "reply": exchange.reply.decode(errors="replace"),
        }
        for exchange in exchanges
    ]
    file.write_text(json.dumps(records, indent=1))
