"""Installs the committed crate outside the checkout, as users do, and runs a tool search.

    python3 tests/install.py [options for cargo install, such as --debug]

It installs from a local git URL and from the output of `cargo package`, and compiles the README's
Rust examples in a new crate that depends on that package. Set CARGO_TARGET_DIR to reuse a build.
"""

import asyncio
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "benches/gateway"))

import workload
from client import Connection, fetch_provider_counts
from compare import send_requests
from servers import Servers


def run_cargo(directory: Path, *arguments: str | Path) -> bytes:
    return subprocess.run(
        ["cargo", *arguments], cwd=directory, check=True, stdout=subprocess.PIPE
    ).stdout


async def check_tool_search(program: Path) -> None:
    """Checks on each API that a search takes one hidden round and the client receives the call."""
    with Servers() as servers:
        provider = servers.start_provider()
        connection = await Connection.open(servers.start_toolgate(program, provider).port)
        for api in workload.PATHS:
            template = workload.build_template(
                api, workload.build_catalogue(200, None), first_turn=False, hosted=False
            )
            await send_requests(connection, template, "search", 1)
        round_count = (await fetch_provider_counts(provider.port))["rounds"]
        if round_count != 2 * len(workload.PATHS):
            sys.exit(f"{program} made {round_count} upstream requests, expected 2 per API")
    print(f"{program} passed the tool search check")


def unpack_package(temp_directory: Path) -> Path:
    run_cargo(ROOT, "package", "--locked", "--no-verify", "--target-dir", temp_directory)
    (archive,) = temp_directory.glob("package/*.crate")
    with tarfile.open(archive) as crate:
        crate.extractall(temp_directory, filter="data")
    return temp_directory / archive.stem


def compile_readme(temp_directory: Path, package: Path) -> None:
    """Runs the README's examples as doctests of a new crate that depends on `package`."""
    readme = (package / "README.md").read_text()
    if "```rust" not in readme:
        sys.exit("the README has no Rust example")
    consumer_crate = temp_directory / "user"
    run_cargo(temp_directory, "new", "--lib", "--vcs", "none", consumer_crate)
    run_cargo(consumer_crate, "add", "--path", package)
    run_cargo(consumer_crate, "add", "tower")
    (consumer_crate / "src/lib.rs").write_text(
        f"#![doc = include_str!({json.dumps(str(package / 'README.md'))})]\n"
    )
    print(run_cargo(consumer_crate, "test", "--doc").decode())


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        temp_directory = Path(directory)
        os.environ.setdefault("CARGO_TARGET_DIR", str(temp_directory / "target"))
        package = unpack_package(temp_directory)
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
        sources = {
            "from-git": ["--git", ROOT.as_uri(), "--rev", commit, "tower-toolgate"],
            "from-package": ["--path", package],
        }
        for name, source in sources.items():
            run_cargo(
                temp_directory,
                "install",
                "--locked",
                "--features",
                "cli",
                "--root",
                name,
                *source,
                *sys.argv[1:],
            )
            asyncio.run(check_tool_search(temp_directory / name / "bin/toolgate"))
        compile_readme(temp_directory, package)


if __name__ == "__main__":
    main()
