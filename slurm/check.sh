#!/usr/bin/env bash
# Check a cluster's GPUs, and write gpu-check-JOB.md. With --gpus-per-node=2, two ranks are checked.
# Install first, and submit from the checkout:
# TORCH=cuda ./bootstrap test --version && sbatch slurm/check.sh
#SBATCH --job-name=emergence-gpu-check
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=00:12:00

# Load modules or activate an environment here.

if [[ ! -f benchmarks/check_gpu.py ]]; then
    echo "error: submit this script from the checkout, which holds the tests that it runs" >&2
    exit 1
fi
python=.venv/bin/python
[[ -x $python ]] || python=python
exec "$python" benchmarks/check_gpu.py --output "gpu-check-${SLURM_JOB_ID:-local}.md" "$@"
