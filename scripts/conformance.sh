#!/bin/sh
# Puts the programs that `make conformance` runs into .conformance: three from npm, and Hermes in an environment of its own.
set -eu
cd "$(dirname "$0")/.."
place=$PWD/.conformance

agents="@github/copilot@1.0.102 @qwen-code/qwen-code@0.24.4 @moonshot-ai/kimi-code@2.1.0"
hermes="hermes-agent[acp,mcp,anthropic]==0.19.0"

if [ "$(cat "$place/versions" 2>/dev/null)" != "$agents $hermes" ]; then
    echo "Installing in .conformance: $agents $hermes"
    mkdir -p "$place/bin"
    # shellcheck disable=SC2086
    PATH=$PWD/.tools/bin:$PATH npm install --prefix "$place" --save-exact --no-package-lock --no-audit --no-fund --loglevel error $agents &
    npm=$!
    .venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python "$place/hermes"
    .venv/bin/uv pip install --quiet --compile-bytecode --python "$place/hermes" "$hermes"
    wait $npm
    ln -sf ../hermes/bin/hermes-acp ../hermes/bin/hermes "$place/bin"
    echo "$agents $hermes" >"$place/versions"
fi
