#!/usr/bin/env bash
#SBATCH --job-name=wlstme-tune
#SBATCH --array=0-3
#SBATCH --requeue
#SBATCH --open-mode=append
#
#   sbatch [Slurm's flags] slurm/tune.sh [the arguments of wlstme tune]
#   sbatch --array=0-7 --gpus=1 slurm/tune.sh --config a.yaml --out studies/a --tune.trials=100
#
# Each task of the array takes trials from the one study until none is left. A task that is
# pre-empted or runs out of time leaves its trial to the next task, or to the next submission.
set -euo pipefail

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    echo "Submit this script: sbatch $0 $*" >&2
    exit 2
fi

# sbatch runs a copy of the script, so Slurm has to say where the checkout is.
submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/tune\.sh.*|\1|p;T;q' || true)
for folder in "$(dirname "$0")" "$submitted" slurm; do
    [[ -f $folder/python.sh ]] && break
done
source "$folder/python.sh"

export OMP_NUM_THREADS=${OMP_NUM_THREADS:-${SLURM_CPUS_ON_NODE:-1}}
"$python" -m wlstme tune "$@"
