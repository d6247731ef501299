"""Training and scoring a run: the Lightning module, checkpoints, ranks and tracking."""
