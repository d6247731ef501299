"""The manual's daily cycle, through 30 days in which all the usual things go wrong."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wlstme
from datamodules.simulate.plume import plume
from tests.forecasting.test_manual import MANUAL
from tests.forecasting.test_verify import assert_scores_agree, joined
from wlstme.bundles.bundle import read_metadata

HOUR = pd.Timedelta("1h")
DAYS = pd.date_range("2020-02-10T09:00", periods=30)
LATE, STOPPED, NO_RUN, WITHDRAWN, DEATH = DAYS[[3, 8, 12, 16, 24]]
WRONG_AT = WITHDRAWN - 22 * HOUR


def arrived(observed, runs, now):
    """The rows that the office has been sent by `now`."""
    time, station = observed["time"], observed["station"]
    sent = (time <= now) & ~((station == "S00002") & (time > DEATH - 12 * HOUR))
    sent &= ~((station == "S00001") & (time > now - 5 * HOUR) & (now == LATE))
    observed = observed.assign(
        RAIN=observed["RAIN"].mask((time > now - 8 * HOUR) & (now == STOPPED))
    )
    return observed[sent], runs[runs["issued"] <= now - (24 if now == NO_RUN else 4) * HOUR]


@pytest.mark.slow
def test_every_day_has_a_forecast_and_verify_agrees(plume_config, with_runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = plume(stations=5, steps=72 * 24).compute().round(2)
    truth["PM2.5"] = truth["PM2.5"].fillna(30)
    truth["PM2.5"].loc[WRONG_AT, "S00003"] = 480
    observed = truth.to_dataframe().reset_index()
    runs = with_runs(truth, first=15 * 24, every=24).drop_dims("time").drop_vars(["lat", "lon"])
    runs = runs.to_dataframe().rename(columns=lambda n: n.removesuffix("_forecast")).reset_index()
    runs["time"] = runs["issued"] + runs.pop("lead")

    past, past_runs = arrived(observed, runs, DAYS[0] - 24 * HOUR)
    wlstme.ingest(past, "live.zarr")
    wlstme.ingest(past_runs, "live.zarr", append=True, issued="issued")
    settings = {"data.store": "live.zarr", "data.delay": "4h", "evaluation.above": [35]}
    wlstme.export(wlstme.train(plume_config, "runs/2020-02-09", settings), "bundle")

    script = re.search(r'```python\n("""daily.py.*?)```', MANUAL.read_text("utf-8"), re.DOTALL)[1]
    for folder in ("inbox", "done"):
        Path(folder).mkdir()
    for now in DAYS:
        rows, issued = arrived(observed, runs, now)
        recent = rows[rows["time"] > now - 40 * HOUR]
        recent.to_csv(f"inbox/observed-{now.date()}.csv", index=False)
        newest = issued[issued["issued"] > now - 48 * HOUR]
        newest.to_csv(f"inbox/weather-{now.date()}.csv", index=False)
        if now == WITHDRAWN:
            Path("inbox/withdrawn.csv").write_text(
                f"variable,station,time\nPM2.5,S00003,{WRONG_AT}\n"
            )
        monkeypatch.setattr(sys, "argv", ["daily.py", now.isoformat()])
        exec(script, {})
        assert not any(Path("inbox").iterdir())

    table = pd.concat(
        pd.read_csv(f"issued/{day.date()}.csv", parse_dates=["issued"]) for day in DAYS
    )
    assert list(table.groupby("issued").size().items()) == [(day, 5 * 3) for day in DAYS]
    assert np.isfinite(table[["forecast", "q0.05", "q0.95"]]).all(axis=None)
    why = table.fillna("").groupby(["issued", "station"])["reason"].first()
    assert why[LATE, "S00001"].startswith("PM2.5 is missing") and not why[LATE, "S00000"]
    assert why[STOPPED].str.startswith("RAIN has no value at any station").all()
    assert why[NO_RUN].str.match("TEMP .* missing at every station").all()
    assert why[DAYS[-1], "S00002"].startswith("PM2.5 is missing")

    verdict = json.loads(next(Path().glob("*/2020-03-01/retraining.json")).read_text())
    assert ("2020-03-01" in read_metadata(Path("bundle"))["periods"]["test"]) == verdict["better"]
    assert Path("verified/report.html").is_file()

    truth["PM2.5"].loc[WRONG_AT, "S00003"] = np.nan
    truth["PM2.5"].loc[DEATH - 11 * HOUR :, "S00002"] = np.nan
    known = truth.sel(time=slice(None, DAYS[-1]))
    results = wlstme.verify("issued", "live.zarr", "verified", bundle="bundle")
    assert_scores_agree(results.metrics["PM2.5"], joined(Path("issued"), known))
