#!/usr/bin/env bash
#SBATCH --job-name=wlstme-prepare
#
#   sbatch [Slurm's flags] slurm/prepare.sh [the arguments of wlstme train]
#   sbatch slurm/prepare.sh --config a.yaml --out runs/a --dask.jobs=8 --dask.slurm.queue=cpu
#
# Builds the feature cache of a large store, so that no GPU waits for it. This job runs Dask's
# scheduler, and dask-jobqueue submits the workers: two jobs of them, unless the arguments or the
# config say otherwise.
set -euo pipefail

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    echo "Submit this script: sbatch $0 $*" >&2
    exit 2
fi

# sbatch runs a copy of the script, so Slurm has to say where the checkout is.
submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/prepare\.sh.*|\1|p;T;q' || true)
for folder in "$(dirname "$0")" "$submitted" slurm; do
    [[ -f $folder/python.sh ]] && break
done
source "$folder/python.sh"

defaults=$(mktemp)
trap 'rm -f "$defaults"' EXIT
echo 'dask: {jobs: 2}' >"$defaults"
"$python" -m wlstme prepare --config "$defaults" "$@"
