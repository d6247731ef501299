#!/usr/bin/env bash
# Build the peers' own environment, .venv-peers.
set -euo pipefail
cd "$(dirname "$0")/.."
"${PYTHON:-python3}" -m venv .venv-peers
pip=".venv-peers/bin/pip install --quiet --constraint constraints.txt"
$pip torch
$pip torch-geometric torch-spatiotemporal==0.9.5
touch .venv-peers/ready
