#!/bin/bash
# Runs train_ddp.py under Slurm, on two nodes of four GPUs. From the checkout, with raydali's environment active:
#
#   sbatch examples/train_ddp.sbatch --data /shared/photos
#
# The arguments go to train_ddp.py. There is no Ray to start: each node's ranks share an embedded cluster.
# A job that is requeued, or submitted again under the same name, resumes in mid-epoch, on any number of nodes.
#SBATCH --job-name=raydali
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# The cache belongs on each node's own disk. The home folder is usually shared, slow and small.
export RAYDALI_CACHE=${RAYDALI_CACHE:-/tmp/raydali-cache-$UID}

checkpoint=checkpoints/$SLURM_JOB_NAME.pt
options=(--checkpoint "$checkpoint")
if [ -e "$checkpoint" ]; then options+=(--resume); fi

# This script runs on the job's first node. Jobs that share a node get different ports.
rendezvous=$SLURMD_NODENAME:${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# One task a node holds all its cores and GPUs. Some versions of srun do not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
    --rdzv-backend=c10d --rdzv-endpoint="$rendezvous" --rdzv-id="$SLURM_JOB_ID" \
    examples/train_ddp.py "${options[@]}" "$@"
