"""Builds the gateway and the simulator, and installs the pinned clients under target/."""

import json
import shutil
import subprocess
import venv
from pathlib import Path

SUITE_DIRECTORY = Path(__file__).resolve().parents[1]
REPOSITORY_ROOT = SUITE_DIRECTORY.parents[1]
INSTALL_DIRECTORY = REPOSITORY_ROOT / "target/clients"
PYTHON = INSTALL_DIRECTORY / "python/bin/python"
NODE_DIRECTORY = INSTALL_DIRECTORY / "node"
BINARY_DIRECTORY = INSTALL_DIRECTORY / "bin"

SDK_PACKAGES = ["anthropic[bedrock,vertex]", "openai", "google-genai", "boto3"]
FRAMEWORK_PACKAGES = [
    "openai-agents",
    "langchain",
    "langchain-anthropic",
    "langchain-openai",
    "pydantic-ai-slim",
]


def build_binaries() -> None:
    command = ["cargo", "build", "--features", "cli", "--bin", "toolgate", "--example", "simulator"]
    command += ["--message-format", "json-render-diagnostics"]
    output = subprocess.run(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, check=True).stdout
    # Copy the executables, so that a rebuild during the run does not replace them.
    shutil.rmtree(BINARY_DIRECTORY, ignore_errors=True)
    BINARY_DIRECTORY.mkdir(parents=True)
    for line in output.splitlines():
        if executable := json.loads(line).get("executable"):
            shutil.copy(executable, BINARY_DIRECTORY)


def install_clients(groups: set[str]) -> None:
    if not PYTHON.exists():
        venv.create(INSTALL_DIRECTORY / "python", with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet"]
    pip += ["--constraint", SUITE_DIRECTORY / "constraints.txt"]
    if "frameworks" in groups:
        subprocess.run([*pip, *SDK_PACKAGES, *FRAMEWORK_PACKAGES], check=True)
    elif "sdks" in groups:
        subprocess.run([*pip, *SDK_PACKAGES], check=True)
    if groups != {"sdks"}:
        NODE_DIRECTORY.mkdir(exist_ok=True)
        # Node.js resolves imports relative to the module, so vercel.mjs is copied too.
        for name in ["package.json", "package-lock.json", "drivers/vercel.mjs"]:
            shutil.copy(SUITE_DIRECTORY / name, NODE_DIRECTORY)
        subprocess.run(["npm", "install", "--silent", "--no-audit"], cwd=NODE_DIRECTORY, check=True)
