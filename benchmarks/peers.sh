#!/usr/bin/env bash
# Build the peers' own environment, .venv-peers. Needs a C++ compiler and about 20 CPU-minutes.
set -euo pipefail
cd "$(dirname "$0")/.."
"${PYTHON:-python3}" -m venv .venv-peers
pip=".venv-peers/bin/pip install --quiet --constraint constraints.txt"
$pip torch
$pip wheel setuptools ninja numpy scipy torch-geometric pytorch-lightning
export PATH=$PWD/.venv-peers/bin:$PATH FORCE_ONLY_CPU=1
$pip --no-build-isolation torch-scatter
# tsl imports torch-sparse, but these models never call it, and optimising it takes half an hour.
printf '#!/bin/sh\nexec %s "$@" -O0 -g0\n' "${CXX:-g++}" > .venv-peers/bin/quick-g++
chmod +x .venv-peers/bin/quick-g++
CXX=quick-g++ $pip --no-build-isolation torch-sparse
$pip torch-spatiotemporal==0.9.5
touch .venv-peers/ready
