"""The time to GraphWaveNet's best validation MAE on beijing-hourly-past: `make benchmark-race`.

Both sides have one thread and are scored on the same validation forecasts. GraphWaveNet's time is
its training alone; ours runs from the call of `wlstme.train`, with preparation and validation.
"""

import tempfile
import time

import torch

import wlstme
import wlstme.training.fitting  # imports are timed on neither side
from benchmarks.rivals import run_peer


def main():
    torch.set_num_threads(1)
    curve, start = [], time.process_time()

    def note(_, figures):
        curve.append((time.process_time() - start, figures["validation/mae/PM2.5"]))

    with tempfile.TemporaryDirectory() as run:
        overrides = {
            "model.checks": 100,
            "trainer": {"max_epochs": 15, "accelerator": "cpu"},
            "model.patience": 100,
        }
        wlstme.train(
            "configs/beijing-hourly-past.yaml", run, overrides, test=False, on_validation=note
        )
        theirs = run_peer("race", run)
    for name, points in [("GraphWaveNet", theirs), ("wlstme", curve)]:
        print(name, " ".join(f"{seconds:.0f}s:{mae:.2f}" for seconds, mae in points))
    seconds, best = min(theirs, key=lambda point: point[1])
    passed = next((at for at, mae in curve if mae <= best), None)
    print(f"GraphWaveNet's best, {best:.2f}, took {seconds:.0f} CPU-seconds.")
    print(f"{seconds / passed:.1f} times sooner, at {passed:.1f} s" if passed else "Not reached.")


if __name__ == "__main__":
    main()
