#!/usr/bin/env python3
"""Runs a real model through `toolgate serve`, against a llama-server that listens on loopback.

Start llama-server with --jinja and a model whose chat template supports tools. This script needs
the `anthropic` and `openai` packages. Each case leaves its upstream traffic in the output directory.
"""

import argparse
import re
import socket
import sys
from pathlib import Path

from model.accuracy import measure_accuracy
from model.compatibility import check_compatibility
from model.gateway import RunOptions
from suite.install import REPOSITORY_ROOT

COMMANDS = {"compatibility": check_compatibility, "accuracy": measure_accuracy}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression for case names"
    )
    parser.add_argument("--port", type=int, default=8080, help="llama-server's port on 127.0.0.1")
    parser.add_argument(
        "--toolgate",
        type=Path,
        default=REPOSITORY_ROOT / "target/debug/toolgate",
        metavar="FILE",
        help="the gateway's executable",
    )
    parser.add_argument("--model-name", default="local", help="the `model` of each request")
    parser.add_argument("--rounds", type=int, default=3, help="the gateway's `limits.rounds`")
    parser.add_argument(
        "--output-directory",
        type=Path,
        default=REPOSITORY_ROOT / "target/model",
        metavar="DIRECTORY",
        help="where each case's traffic and log are saved",
    )
    return parser


def main() -> int:
    parser = build_parser()
    arguments = parser.parse_intermixed_args()
    try:
        pattern = re.compile(arguments.pattern)
    except re.error as error:
        parser.error(f"invalid pattern {arguments.pattern!r}: {error}")
    if not arguments.toolgate.is_file():
        parser.error(f"{arguments.toolgate} is not a file; run `cargo build --features cli`")
    server_address = f"127.0.0.1:{arguments.port}"
    try:
        socket.create_connection(("127.0.0.1", arguments.port)).close()
    except (OSError, OverflowError) as error:
        parser.error(f"cannot connect to {server_address}: {error}; start llama-server first")
    options = RunOptions(
        toolgate=arguments.toolgate.resolve(),
        server_address=server_address,
        model_name=arguments.model_name,
        max_hidden_rounds=arguments.rounds,
        output_directory=arguments.output_directory.resolve(),
    )
    return 0 if COMMANDS[arguments.command](options, pattern) else 1


if __name__ == "__main__":
    sys.exit(main())
