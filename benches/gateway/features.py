"""CPU per request of `toolgate serve` with one feature, relative to one deny rule. Linux only.

    cargo build --release --features cli
    python3 benches/gateway/features.py

Both gateways get the same later turn on Messages. For the baseline, the model calls Read. Needs
openssl.
"""

import argparse
import asyncio
import base64
import hashlib
import json
import random
import ssl
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import workload
from client import Connection
from compare import REQUEST_NUMBERS, print_header, print_row
from servers import DENY_RULE, Server, Servers, run_with_servers

BATCH_SIZE = 25
READ_CALL = ("Read", {"file_path": "/work/app/main.py"})
COMMAND = "cd /work/app && git diff --stat main | tail -n 20 > /tmp/changes.txt"
SCRIPT = f"const result = await tools.Bash({{command: {json.dumps(COMMAND)}}}); return result;"
AGENT_RULES = (Path(__file__).parents[2] / "examples/toolgate.toml").read_text()
ACCOUNT = f'[accounts.ci]\nkey_sha256 = "{hashlib.sha256(b"dummy").hexdigest()}"\n'
GROUPS = "".join(f'[groups.g{index}]\ndeny = ["*_purge{index}"]\n' for index in range(10))
CALLED_TOOLS = [
    {
        "name": name,
        "description": description,
        "input_schema": {"type": "object", "properties": {parameter: {"type": "string"}}},
    }
    for name, parameter, description in [
        ("WebFetch", "url", "Fetches a page."),
        ("execute", "code", "Code Mode: runs a script that calls `tools`."),
    ]
]


@dataclass(frozen=True)
class Feature:
    config: str
    call: tuple[str, workload.Json] = READ_CALL
    headers: str = ""
    arguments: list[str] = field(default_factory=list)
    tls: ssl.SSLContext | None = None


def encode_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def run_openssl(arguments: str, directory: Path, stdin: bytes = b"") -> bytes:
    command = ["openssl", *arguments.split()]
    return subprocess.run(
        command, cwd=directory, input=stdin, capture_output=True, check=True
    ).stdout


def build_jwt_feature(provider: Server, directory: Path) -> Feature:
    """Signs a token with key.pem. The provider echoes the JWKS that is in its URL."""
    modulus = run_openssl("rsa -in key.pem -noout -modulus", directory).partition(b"=")[2]
    key = {
        "kty": "RSA",
        "kid": "1",
        "e": "AQAB",
        "n": encode_base64url(bytes.fromhex(modulus.decode())),
    }
    claims = {"iss": "bench", "aud": "bench", "sub": "ci", "groups": ["g1", "g2"]}
    parts = [{"alg": "RS256", "kid": "1"}, claims | {"exp": int(time.time()) + 3600}]
    message = ".".join(encode_base64url(json.dumps(part).encode()) for part in parts)
    signature = run_openssl("dgst -sha256 -sign key.pem", directory, message.encode())
    config = f"""
        [auth.jwt]
        issuer = "bench"
        audience = "bench"
        groups_claim = "groups"
        jwks_url = "{build_echo_url(provider, {"keys": [key]})}"
    """
    headers = f"x-toolgate-key: {message}.{encode_base64url(signature)}\r\n"
    return Feature(DENY_RULE + GROUPS + config, headers=headers)


def build_echo_url(provider: Server, value: workload.Json) -> str:
    return f"http://127.0.0.1:{provider.port}/echo/{json.dumps(value).encode().hex()}"


def list_features(provider: Server, directory: Path) -> dict[str, Feature]:
    run_openssl(
        "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=bench "
        "-addext subjectAltName=IP:127.0.0.1",
        directory,
    )
    tls_config = f"""
        [tls]
        certificate_file = "{directory}/certificate.pem"
        key_file = "{directory}/key.pem"
    """
    identity_config = 'account_header = "x-user"\ngroups_header = "x-groups"\n'
    authorizer_url = build_echo_url(provider, {"result": True})
    return {
        "File rules": Feature(AGENT_RULES),
        "Shell rules": Feature(AGENT_RULES, ("Bash", {"command": COMMAND})),
        "Web rules": Feature(
            DENY_RULE + '[policy.web]\nallow = ["docs.rs"]',
            ("WebFetch", {"url": "https://docs.rs"}),
        ),
        "A client's script": Feature(AGENT_RULES, ("execute", {"code": SCRIPT})),
        "Identity headers and groups": Feature(
            DENY_RULE + GROUPS + ACCOUNT + identity_config,
            headers="x-user: ci\r\nx-groups: g1,g2\r\n",
        ),
        "JWT and groups": build_jwt_feature(provider, directory),
        "Authorizer": Feature(f'{DENY_RULE}[authorizer]\nurl = "{authorizer_url}"'),
        "Audit log": Feature(DENY_RULE, arguments=["--audit-log", "audit.jsonl"]),
        "--record-tools": Feature(DENY_RULE, arguments=["--record-tools", "tools.jsonl"]),
        "TLS": Feature(
            DENY_RULE + tls_config,
            tls=ssl.create_default_context(cafile=directory / "certificate.pem"),
        ),
    }


async def measure_ratio(
    subject: Server, baseline: Server, feature: Feature, tools: list[workload.Json], turn_count: int
) -> float:
    template = workload.build_template("messages", tools, first_turn=False, hosted=True)
    actions = {
        subject: workload.format_rounds_action([[feature.call]]),
        baseline: workload.format_rounds_action([[READ_CALL]]),
    }
    connections = {
        subject: await Connection.open(subject.port, feature.headers, feature.tls),
        baseline: await Connection.open(baseline.port),
    }
    ratios = []
    for _ in range(turn_count + 1):
        seconds = {}
        for gateway in random.sample(list(connections), 2):
            start_seconds = gateway.read_cpu_seconds()
            for _ in range(BATCH_SIZE):
                body = template.build_body(next(REQUEST_NUMBERS), actions[gateway])
                reply = await connections[gateway].post(template.path, body)
                if b"round_0_0" not in reply:
                    raise RuntimeError(f"{gateway.name} withheld the call: {reply[:600]!r}")
            # Background threads finish the batch's work.
            await asyncio.sleep(0.1)
            seconds[gateway] = gateway.read_cpu_seconds() - start_seconds
        ratios.append(seconds[subject] / seconds[baseline])
    for connection in connections.values():
        connection.close()
    # The first repetition is a warm-up.
    return median(ratios[1:])


async def run_benchmark(options: argparse.Namespace, servers: Servers) -> None:
    directory = Path(servers.enter_context(tempfile.TemporaryDirectory()))
    provider = servers.start_provider()
    baseline = servers.start_toolgate(options.toolgate, [provider])
    print_header("Feature", *(f"{count} tools" for count in options.tools))
    for name, feature in list_features(provider, directory).items():
        subject = servers.start_toolgate(
            options.toolgate, [provider], name, feature.config, feature.arguments
        )
        called_tools = [tool for tool in CALLED_TOOLS if tool["name"] == feature.call[0]]
        ratios = []
        for count in options.tools:
            tools = workload.build_catalogue(count, options.catalogue) + called_tools
            ratios.append(await measure_ratio(subject, baseline, feature, tools, options.turns))
        print_row(name, *(f"{ratio:.2f}" for ratio in ratios))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--toolgate", type=Path, default="target/release/toolgate")
    parser.add_argument("--catalogue", type=Path, help="a JSON list of MCP tools")
    parser.add_argument("--tools", nargs="+", type=int, default=[20, 1000])
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    run_with_servers(partial(run_benchmark, options))


if __name__ == "__main__":
    main()
