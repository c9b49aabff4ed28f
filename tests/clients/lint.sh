#!/bin/sh
# Lints the repository's Python and JavaScript. The linters are installed under target/.
set -eu
cd "$(dirname "$0")/../.."
tools=target/lint

python3 -m venv "$tools/python"
"$tools/python/bin/pip" install --quiet ruff==0.17.8
"$tools/python/bin/ruff" check --no-cache .
"$tools/python/bin/ruff" format --no-cache --check benches tests

npm install --silent --no-audit --no-fund --prefix "$tools" eslint@10.17.0 @eslint/js@10.0.1
NODE_PATH="$tools/node_modules" "$tools/node_modules/.bin/eslint" \
    --config tests/clients/eslint.config.cjs tests/clients src
