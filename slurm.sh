#!/usr/bin/env bash
# Usage: sbatch slurm.sh SWEEP --out SHARED_FOLDER [more arguments of `blacksmith run`]
# Submit it from the environment that has the package. The same command again resumes the sweep.
#SBATCH --job-name=blacksmith
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@180
set -euo pipefail

# A token, a port and a folder of its own keep this Ray apart from any other on the same nodes.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_TMPDIR="/tmp/ray-$SLURM_JOB_ID"
port=$((20000 + SLURM_JOB_ID % 10000))
address="$(hostname):$port"

# Slurm ends these steps with the job, so nothing here has to stop a Ray, or wait for one.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
node=(python -m blacksmith.sweeps.execution.start_node --num-cpus "$SLURM_CPUS_PER_TASK")
srun --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" "${node[@]}" --head --port "$port" &
head=$!
until ray health-check --address "$address" >/dev/null 2>&1; do
  kill -0 "$head" # fails the job if the head has ended
  sleep 2
done
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" "${node[@]}" --address "$address" &
fi

# With exec, the driver gets the SIGTERM that Slurm sends three minutes before the time limit.
exec blacksmith run "$@" --address "$address"
