#!/bin/sh
# Puts the programs that tests run into .tools: Node 22, Kubernetes and actionlint from conda-forge, agents from npm.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools

forge="nodejs=22 kubernetes-client etcd actionlint"
programs="node kubectl etcd actionlint"
if [ "$(uname)" = Linux ]; then
    forge="$forge kubernetes-server"
    programs="$programs kube-apiserver"
fi
agents="opencode-ai@1.19.5 @google/gemini-cli@0.72.0 @earendil-works/pi-coding-agent@1.11.0"

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

for program in $programs; do
    [ ! -x "$tools/bin/$program" ] || continue
    if ! find_conda >/dev/null && ! scripts/system.sh micromamba; then
        echo "The tests need micromamba, mamba or conda. Install one (see mamba's manual), then run make again." >&2
        exit 1
    fi
    echo "Installing in .tools: $forge"
    if [ -d "$tools/conda-meta" ]; then verb=install; else verb=create; fi
    # shellcheck disable=SC2086
    "$(find_conda)" $verb --yes --quiet --prefix "$tools" --override-channels --channel conda-forge $forge
    break
done

# A git that has the reftable format. It has a folder of its own, so that the other tests keep the system's.
if [ ! -x "$tools/new-git/bin/git" ]; then
    echo "Installing in .tools: git"
    "$(find_conda)" create --yes --quiet --prefix "$tools/new-git" --override-channels --channel conda-forge "git>=2.48"
fi

for agent in $agents; do
    ! grep -qs "\"version\": \"${agent##*@}\"" "$tools/node_modules/${agent%@*}/package.json" || continue
    echo "Installing in .tools: $agents"
    # shellcheck disable=SC2086
    PATH=$tools/bin:$PATH npm install --prefix "$tools" --save-exact --no-package-lock --no-audit --no-fund --loglevel error $agents
    break
done
