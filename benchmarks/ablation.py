"""What each part of `wlstme` earns: the change in a task's test score when it is taken out.

    python -m benchmarks.ablation [TASK...] [--parts NAME...]

Each run is one member of one seed, with the steps and the pilots' choices of the task's default run.
"""

import argparse
from pathlib import Path

from benchmarks.accuracy import SCORES, TASKS, trained
from wlstme.runs.folder import Run

CHEAP = ["beijing-hourly-past", "taiwan-daily-known", "losloop", "pjm-load"]
CHOSEN = ("steps", "long_history", "weight_decay", "logarithm", "level")
PARTS = {
    "no-refit": "--model.refit=0",
    "no-muon": "--model.muon=false",
    "no-long-history": "--model.long_history=false",
    "no-neighbours": "--model.neighbours=0",
    "nearest-only": "--model.nearest=12",
    "no-wind-on-edges": "--model.wind=false",
    "no-level": "--model.level=false",
    "no-logarithm": "--model.logarithm=false",
    "no-modulation": "--model.modulate=false",
    "two-layers": "--model.layers=2",
}


def column(task, parts):
    """One member's score, then how the ensemble's and each part's differ from it."""

    def score(name, *overrides):
        _, scores = trained(TASKS[task], Path("runs", task, name), *overrides)
        return scores[SCORES.get(task, "mae")]

    ensemble, run = score("wlstme-0"), Run(Path("runs", task, "wlstme-0"))
    model, calm = run.experiment().model, not run.open_data().layout.wind
    alike = ["--model.members=1", *(f"--model.{key}={getattr(model, key)}" for key in CHOSEN)]
    one = score("one-member", *alike)
    cells = [f"{one:.4g}", f"{ensemble / one - 1:+.1%}"]
    for part in parts:
        key, value = PARTS[part].removeprefix("--model.").split("=")
        absent = str(getattr(model, key)).lower() == value or (key == "wind" and calm)
        cells.append("" if absent else f"{score(part, *alike, PARTS[part]) / one - 1:+.1%}")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=CHEAP, metavar="TASK")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    args = parser.parse_args()
    columns = [["one member", "all members", *args.parts]]
    columns += [column(task, args.parts) for task in args.tasks]
    for cells in [["", *args.tasks], ["---"] * len(columns), *zip(*columns, strict=True)]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
