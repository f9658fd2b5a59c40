#!/usr/bin/env bash
# DDP on the four GPUs of one node.
# sbatch slurm/multi_gpu.sh --config paper/hierarchy
#SBATCH --job-name=emergence
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_PARTITION

# Load modules or activate an environment here.

# Inside a job $0 is a copy in the spool folder, so SLURM is asked where this script was.
submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
train=$(dirname "${submitted%%.sh*}")/train.sh
[[ -f $train ]] || train=$SLURM_SUBMIT_DIR/slurm/train.sh
if [[ ! -f $train ]]; then
    echo "error: train.sh is not beside this script; submit it from the checkout" >&2
    exit 1
fi
exec bash "$train" --config strategy/ddp "$@"
