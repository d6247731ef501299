#!/usr/bin/env bash
#SBATCH --job-name=wlstme
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
#
#   sbatch [Slurm's flags] slurm/train.sh [the arguments of wlstme train]
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-gpu=4 slurm/train.sh --config a.yaml --out runs/a
#   sbatch [Slurm's flags] slurm/train.sh pretrain [the arguments of wlstme pretrain]
#
# With no config it trains the demo experiment. Two minutes before the time limit it saves and
# requeues itself. docs/cluster.md has the rest.

# sbatch runs a copy of the script, so Slurm has to say where the checkout is.
: "${SLURM_JOB_ID:?submit this script with sbatch}"
submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/train\.sh.*|\1|p;T;q')
source "$(PATH=${0%/*}:$submitted:slurm type -P common.sh)" || exit

lay_out
command=train
if [[ ${1:-} == pretrain ]]; then
    command=$1 && shift
elif [[ ! " $* " =~ \ --(config|data|data\.store)[=\ ] ]]; then
    demo=$("$python" -c 'from wlstme.api.demo import demo_config
print(demo_config("wlstme-demo"))')
    set -- --config "$demo" --out runs/demo "$@"
fi
resumably on_ranks "$python" -m wlstme "$command" "$@"
