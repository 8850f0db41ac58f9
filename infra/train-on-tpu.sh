#!/usr/bin/env bash
# Train and materialize on a Cloud TPU VM of one host. It has not been run on one.
#
#   infra/train-on-tpu.sh DATASET ENCODER [options of phistore train]
#
# It uses JAX, since tensorflow-tpu stops at 2.20. The store is $PHISTORE_HOME, such as a gs:// URL.
# Running it again resumes, which suits machines that can be pre-empted.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 DATASET ENCODER [options of phistore train]" >&2
    exit 2
fi
dataset=$1 encoder=$2
shift 2

phistore() {
    KERAS_BACKEND=jax uv run --project "$(dirname "$0")/.." --isolated --no-dev --extra jax --extra pipelines \
        --with 'jax[tpu]' phistore "$@"
}

phistore train "$dataset" --name "$encoder" --device tpu "$@"
phistore materialize "$dataset" --encoder "$encoder"
