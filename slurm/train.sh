#!/usr/bin/env bash
# sbatch [SLURM options] slurm/train.sh [arguments of emergence fit]
# sbatch [SLURM options] slurm/train.sh fork [arguments of emergence fork]
# bash slurm/train.sh [arguments of emergence fit]          without SLURM
#
# The header asks for nothing that a cluster could lack: one task, no GPU, the default time.
#SBATCH --job-name=emergence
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
[[ ${1:-} == fork ]] || set -- fit "$@"

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    exec "$emergence" "$@"
fi

layout=${SLURM_TASKS_PER_NODE:-1}
tasks=${layout%%(*}
gpus=${SLURM_GPUS_ON_NODE:-0}
if [[ -z ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]]; then
    tasks=1 # with no count asked for, SLURM offers a task for each CPU that it happened to give
elif [[ $layout == *,* ]]; then
    fail "the nodes have $layout tasks, and must have equally many; use --ntasks-per-node"
fi
if ((gpus > 0 && gpus != tasks)) && [[ ! " $* " =~ " --trainer.accelerator"[\ =]"cpu " ]]; then
    fail "each node has $gpus GPU(s) but $tasks task(s); add --ntasks-per-node=$gpus, or change --gpus-per-node"
fi

cpus=${SLURM_CPUS_PER_TASK:-$((${SLURM_CPUS_ON_NODE:-$tasks} / tasks))}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((cpus > 0 ? cpus : 1))}
export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}
# Rank 0 runs on this node, and creates this file once it has saved ahead of the time limit.
export EMERGENCE_REQUEUE_MARKER=$PWD/.requeue-$SLURM_JOB_ID
rm -f "$EMERGENCE_REQUEUE_MARKER"

# The tasks get SLURM's signals directly. This shell only has to outlive them.
trap : TERM INT
trap 'kill -USR1 "$step"' USR1
launch=(--nodes="$SLURM_JOB_NUM_NODES" --ntasks=$((SLURM_JOB_NUM_NODES * tasks)))
launch+=(--ntasks-per-node="$tasks" --kill-on-bad-exit=1)
# Since 22.05, srun does not take this from the job.
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || launch+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")
srun "${launch[@]}" "$emergence" "$@" &
step=$!
while true; do
    wait "$step"
    status=$?
    kill -0 "$step" 2>/dev/null || break
done

job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
# scancel and preemption both send SIGTERM. A job that is preempted with a grace time is still
# running and has a PreemptTime; without one, SLURM has already requeued or cancelled it.
preempted='JobState=RUNNING.* PreemptTime=[0-9]'
if [[ -e $EMERGENCE_REQUEUE_MARKER ]] ||
    { ((status != 0)) && [[ $(scontrol --oneliner show job "$job") =~ $preempted ]]; }; then
    rm -f "$EMERGENCE_REQUEUE_MARKER"
    echo "Requeueing job $job."
    scontrol requeue "$job" && exit 0
    fail "SLURM would not requeue job $job; submit it again with the --run_dir shown above"
fi
exit "$status"
