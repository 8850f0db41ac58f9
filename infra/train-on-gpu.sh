#!/usr/bin/env bash
# Train and materialize on a Linux machine with NVIDIA GPUs. It has not been run on one.
#
#   infra/train-on-gpu.sh DATASET ENCODER [options of phistore train]
#
# The store is $PHISTORE_HOME. Running it again resumes, which suits machines that can be pre-empted.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 DATASET ENCODER [options of phistore train]" >&2
    exit 2
fi
dataset=$1 encoder=$2
shift 2

phistore() {
    uv run --project "$(dirname "$0")/.." --with 'tensorflow[and-cuda]' phistore "$@"
}

phistore train "$dataset" --name "$encoder" --device gpu "$@"
phistore materialize "$dataset" --encoder "$encoder"
