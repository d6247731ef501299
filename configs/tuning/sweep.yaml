# A Weights & Biases sweep over `wlstme train`:
#   wandb sweep --project PROJECT configs/tuning/sweep.yaml
#   wandb agent ENTITY/PROJECT/SWEEP_ID
program: wlstme
method: bayes
run_cap: 30
metric: {name: validation/mae/PM2.5, goal: minimize}
parameters:
  model.rate: {distribution: log_uniform_values, min: 0.0005, max: 0.01}
  model.dropout: {min: 0.0, max: 0.4}
  model.hidden: {values: [32, 64, 128]}
# The agent expands ${envvar:...} before it names the run, so a shell reads the run's id.
command:
  - sh
  - -c
  - exec wlstme train --out "runs/sweep/$WANDB_RUN_ID" "$@"
  - sh
  - --config=configs/beijing-daily-known.yaml
  - ${args}
