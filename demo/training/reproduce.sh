#!/usr/bin/env bash
# Train, export and measure the model on one CUDA GPU.
# Usage: reproduce.sh WORK_DIR MODEL_DIR
set -euo pipefail

here=$(dirname "$0")
work=${1:?usage: reproduce.sh WORK_DIR MODEL_DIR}
model=${2:?usage: reproduce.sh WORK_DIR MODEL_DIR}
mkdir -p "$work"

python "$here/vocabulary.py" "$work/tokenizer.json"
OMP_NUM_THREADS=1 python "$here/train.py" "$work/tokenizer.json" "$work/latent.pt" --steps 5463
export TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=4
python "$here/export.py" "$work/latent.pt" "$work/tokenizer.json" "$model"
python "$here/verify.py" "$model" --device cuda --per-task 100
