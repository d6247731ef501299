"""Each benchmark script runs to its last figure."""

import json
import re
import shutil
from datetime import date
from pathlib import Path

import pytest
import torch

import wlstme
from benchmarks import ablation, accuracy, peer, throughput
from datamodules.common.console import console
from tests.baselines.small_chronos import small_chronos  # noqa: F401
from tests.helpers import CHECKOUT, missing
from wlstme.baselines.chronos import Chronos
from wlstme.runs.config import load_experiment
from wlstme.training import cuda_graph

NUMBER = r"-?\d[\d,.]*"


def shows(output, line):
    """Whether the output has this line, with a number for each #."""
    return re.search(NUMBER.join(map(re.escape, line.split("#"))), output)


@pytest.fixture
def small_plume(monkeypatch):
    simulate = wlstme.simulate
    monkeypatch.setattr(throughput, "STATIONS", 12)
    monkeypatch.setattr(wlstme, "simulate", lambda *a, **k: simulate(*a, **k | {"steps": 3_000}))


def test_no_script_lacks_a_test():
    scripts = {path.stem for path in (CHECKOUT / "benchmarks").glob("[a-z]*.py")}
    tested = re.findall(r'script\(\s*"(\w+)"', Path(__file__).read_text())
    assert scripts == {*tested, "peer", "rivals", "sample"}


def test_accuracy_and_ablation(script, stores, tmp_path, small_chronos, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Chronos, "folder", small_chronos)
    task, kept = "taiwan-daily-known", tmp_path / "accuracy.json"
    stores(task)
    output = script(
        "accuracy",
        task,
        "--seeds",
        0,
        "--models",
        "wlstme",
        "gbm",
        "stid",
        "chronos",
        KEPT=kept,
        ISSUES=4,
    )
    assert shows(output, f"| {task} | MAE | # | # | #% | # (# s) | #, #, # | #%, `")
    assert shows(output, "` | stid # (# s) |")
    entry = json.loads(kept.read_text())[task]["wlstme-0"]
    assert entry["sampled"] != entry["score"]
    assert shows(
        script("ablation", task, "--parts", "no-level").replace("+", ""), "no-level | #% |"
    )
    for override in ablation.PARTS.values():
        load_experiment(f"configs/{task}.yaml", [override])


def test_the_gain_is_over_the_closest_rival():
    ours = [{"score": 8, "sampled": 4}, {"score": 10, "sampled": 5}]
    rivals = {"gbm": {"score": 10, "sampled": 1}, "stid": {"score": 12}}
    assert accuracy.gain(ours, rivals) == "10.0%, `gbm`"
    assert accuracy.gain(ours, rivals | {"chronos": {"sampled": 4}}) == "-12.5%, `chronos`"


def test_the_kept_results_make_a_table(script):
    output = script("accuracy", "--models")
    assert all(f"| {task}" in output for task in accuracy.TASKS)


def test_forecast(script):
    output = script("forecast", "--stations", 4, "--repeats", 1, STEPS=200)
    assert shows(output, "| 4 | 2,000 | # | # | # |")


def test_ingest(script):
    assert shows(script("ingest", "--gigabytes", 2e-4), "# times as fast in CPU time")


def test_mlp(script, stores):
    stores("taiwan-daily-known")
    assert shows(script("mlp"), "| MLPRegressor, exactly 30 epochs | # | # | # |")


def test_ozone(script, stores):
    split = {"validation": date(2018, 1, 1), "test": date(2018, 1, 21)}
    stores("taiwan-hourly-known", step="h", days=20, split=split)
    overrides = [f"--data.split.{key}={day}" for key, day in split.items()]
    output = script("ozone", *overrides, THRESHOLDS={"taiwan": 43})
    assert shows(output, "| gbm | # | # | # | #% |")


def test_paper(script, stores):
    stores("taiwan-daily-known")
    output = script("paper", "--models", "linear", "wlstme", TASKS=["taiwan-daily-known"])
    assert "linear" in output and Path("runs/taiwan-daily-known/paper.tex").exists()


def test_pretrained(script, stores, small_chronos, monkeypatch):  # noqa: F811
    stores("taiwan-daily-known")
    monkeypatch.setattr(Chronos, "folder", small_chronos)
    output = script("pretrained", "taiwan-daily-known", "--issues", 3, DAILY_DAYS=80)
    assert shows(output, "# # # #; the 90% range holds #% (Chronos-2 #%); # forecasts")


def test_service(script, stores):
    split = {"start": date(2006, 1, 1), "validation": date(2006, 10, 1), "test": date(2007, 1, 1)}
    stores("others/camels-flow", split=split)
    output = script("service", "floods", *(f"--data.split.{k}={day}" for k, day in split.items()))
    assert "peaks: 0.5" in output and "peak_bias" in output


def test_report(script):
    if not shutil.which("chromium"):
        missing("chromium")
    assert shows(script("report", "--stations", 4), "a station shown in # s")


@pytest.mark.parametrize(
    ("part", "line"), [("memory", "peak memory in GB: #"), ("speed", "2 ranks / 1: #")]
)
def test_scale(script, part, line):
    assert shows(
        script("scale", part, "--stations", 20, "--hours", 400, WINDOW=2, TEST_HOURS=48), line
    )


def test_scoring(script):
    assert shows(script("scoring", "--stations", 3, "--times", 60), "# CPU-s to score and store")


def test_sites(script, stores):
    stores("taiwan-hourly-known")
    output = script("sites", "--data.horizon=2", "--data.hold_out=[a]")
    assert shows(output, "| inverse distance, power 2, 8 stations | # | #% | # |")


def test_the_groundwater_study(script):
    for solute in ("copper", "cadmium"):
        wlstme.simulate("groundwater", f"stores/{solute}.zarr", steps=200, solute=solute)
    assert shows(script("studies", "groundwater"), "| 10 units, plain inputs | # | # |")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "configs", "line"),
    [
        ("pollution", ["kiel", "beijing-pm10"], "| MLP with class weights | # |"),
        ("temperature", ["seoul", "downscaling"], "| MLP by season | # |"),
        ("rivers", ["atnasjoen", "camels"], "| wlstme, no past flow | # |"),
    ],
)
def test_the_other_studies(script, stores, study, configs, line):
    stores(*(f"studies/{name}" for name in configs), extra=["Next_Tmax"])
    assert shows(script("studies", study), line)


def test_race(script, stores, peers):
    stores("beijing-hourly-past")
    assert shows(script("race"), "GraphWaveNet's best, #, took # CPU-seconds.")


def test_wavenet(script, stores, peers):
    stores("beijing-hourly-past")
    output = script("wavenet", "--model.hidden=4")
    assert shows(output, "# times tsl's throughput, with an MAE of # against #")


def test_throughput(script, peers, small_plume):
    assert shows(script("throughput"), "# times the throughput of the fastest peer")


def test_gpu(script, peers, small_plume, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "no GPU")
    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda _: None)
    monkeypatch.setattr(peer, "GPU_BATCHES", [2])
    for owner, name in [(console(), "quiet"), (cuda_graph, "say")]:  # to be put back afterwards
        monkeypatch.setattr(owner, name, getattr(owner, name))
    assert shows(" ".join(script("gpu", STREAMS=[2], STATIONS=12).split()), "64 GPUs #")
