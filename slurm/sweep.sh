#!/usr/bin/env bash
# sbatch [SLURM options] slurm/sweep.sh FILE [arguments of emergence sweep]
# bash slurm/sweep.sh FILE [arguments of emergence sweep]          without SLURM
#
# Ask for what one array task needs. This job checks every run, and then submits this script again
# as an array, with the same resources, for the runs that are missing or failed.
#SBATCH --job-name=emergence-check
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@120
set -uo pipefail

# Load modules or activate an environment here, if the shell that submits has not.

fail() {
    echo "error: $*" >&2
    exit 1
}

# Inside a job $0 is a copy in the spool folder, so SLURM is asked where this script was.
submitted=$0
[[ -z ${SLURM_JOB_ID:-} ]] || submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
for venv in "${SLURM_SUBMIT_DIR:-.}/.venv" "$(dirname "$0")/../.venv" "$(dirname "${submitted%%.sh*}")/../.venv"; do
    command -v emergence >/dev/null || PATH="$PATH:$venv/bin"
done
emergence=$(command -v emergence) ||
    fail "emergence is not on PATH; activate its environment, or run ./bootstrap in the checkout"
export PYTHONUNBUFFERED=1

[[ -n ${SLURM_JOB_ID:-} ]] || exec "$emergence" sweep "$@"
((${SLURM_JOB_NUM_NODES:-1} == 1 && ${SLURM_NTASKS:-1} == 1)) ||
    fail "an array task is one task on one node; use --cpus-per-task and --gpus-per-node"
[[ -n ${SLURM_ARRAY_TASK_ID:-} ]] || exec "$emergence" sweep "$@" --submit="$0"
[[ ${*: -1} == --task=* ]] || fail "leave out --array, which the script sets; see --throttle"

# SLURM sends its warnings to job steps, so the runs are one. This shell only has to outlive them.
trap : TERM INT USR1
srun --ntasks=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" "$emergence" sweep "$@"
