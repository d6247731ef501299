import html
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import wlstme
from wlstme import UserError, report
from wlstme.evaluation import naive
from wlstme.evaluation.results import Results
from wlstme.report.figures import case_figures
from wlstme.report.figures.score_figures import skill_by_period
from wlstme.report.pages import comparison_page, run_page, verdict

FIGURES = [
    "station_map",
    "error_by_lead",
    "error_by_season",
    "error_by_hour",
    "learning_curves",
    "station_series",
    "observed_against_forecast",
    "coverage_by_lead",
    "quantile_reliability",
    "event_reliability",
    "confusion_matrix",
    "input_importance",
    "weights_by_wind",
    "weights_by_distance",
    "weight_map",
]


def text_of(page):
    return html.unescape(page.read_text("utf-8").partition('<script id="drawings"')[0])


def rows_with(figure, column):
    return next(rows for rows in figure.spec()["datasets"].values() if rows and column in rows[0])


def test_the_verdict_is_against_the_best_naive_forecast(event_run):
    view = report.Scored(event_run)
    view.metrics |= {f"{n}_{score}": 20.0 for n in view.results.fair for score in ("mae", "rmse")}
    view.metrics |= {"mae": 8.0, "constant_mae": 6.4, "rmse": 9.0, "yesterday_rmse": 10.0}
    assert verdict.sentence(view).text == (
        "wlstme forecasts PM2.5 with a mean absolute error of 8.000 µg/m³. Against the best naive "
        "forecast, the MAE is 25% worse than a constant and the RMSE 10% better than same hour "
        "yesterday."
    )


def test_the_page_says_when_future_inputs_were_observed(event_run, plume_config, tmp_path):
    assert "The future inputs TEMP, wind_u, wind_v" in text_of(event_run / "report.html")
    config = {"data": plume_config["data"] | {"future": []}, "model": "persistence"}
    assert "The future inputs" not in text_of(wlstme.train(config, tmp_path / "r") / "report.html")


def test_the_page_gives_brier_scores_and_the_error_in_sudden_rises(event_run):
    text, found = text_of(event_run / "report.html"), Results(event_run / "test").metrics["PM2.5"]
    assert (
        f"above 40 is {found['above_40_brier']:.4f} "
        f"(persistence {found['above_40_brier_persistence']:.4f},"
    ) in text
    assert f"the MAE is {found['rise_mae']:#.4g}, against" in text


def test_a_mailed_page_names_no_folder(event_run, plume_store):
    text = text_of(event_run / "report.html")
    assert plume_store.name in text
    assert plume_store.parent.name not in text


@pytest.mark.parametrize("name", FIGURES)
def test_each_figure_is_drawn_without_a_browser(event_run, name, tmp_path):
    figure = getattr(report, name)(event_run)
    svg = html.unescape(figure.save(tmp_path / "figure.svg").read_text("utf-8"))
    assert figure.title in svg
    assert "role-mark" in svg
    assert "NaN" not in svg


def test_figures_save_as_pdf_and_png(event_run, tmp_path):
    figure = report.error_by_lead(event_run, "rmse")
    assert figure.save(tmp_path / "a.PDF").read_bytes().startswith(b"%PDF")
    assert figure.save(tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "RMSE (µg/m³)" in figure.save(tmp_path / "a.svg").read_text("utf-8")
    with pytest.raises(UserError, match=r"\.pdf, \.svg or \.png"):
        figure.save(tmp_path / "a.docx")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("station_map", {"score": "rmes"}, "Did you mean 'rmse'"),
        ("station_series", {"station": "S0003"}, "Did you mean 'S0000"),
        ("station_series", {"lead": 9}, "only 1, 2, 3"),
        ("station_series", {"start": "2030-01-01"}, "the results span 2020"),
        ("confusion_matrix", {}, "evaluation.above"),
        ("coverage_by_lead", {}, "predicts no ranges"),
        ("weights_by_wind", {}, "no neighbour weights"),
        ("learning_curves", {}, "recorded no losses"),
        ("Scored", {"target": "pm25"}, "Did you mean 'PM2.5'"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(naive_run, name, arguments, message):
    with pytest.raises(UserError, match=message):
        getattr(report, name)(naive_run, **arguments)


def test_a_forecast_is_drawn_at_the_time_that_it_is_for(naive_run):
    rows = rows_with(report.station_series(naive_run, "S00004", lead=2), "forecast")
    observed, forecast = (np.array([r[n] for r in rows], float) for n in ("observed", "forecast"))
    seen = np.isfinite(observed[:-2])
    np.testing.assert_allclose(forecast[2:][seen], observed[:-2][seen], rtol=1e-5)


def test_the_scatter_holds_every_scored_forecast(naive_run):
    cells = rows_with(report.observed_against_forecast(naive_run, lead=1), "count")
    assert (
        sum(cell["count"] for cell in cells)
        == Results(naive_run / "test").table("lead")["count"][0]
    )


def test_a_planted_episode_is_the_worst(plume_store, tmp_path):
    dataset = wlstme.open_store(plume_store).compute()
    dataset["PM2.5"][1_100:1_106, 6] = 5_000
    dataset.to_netcdf(store := tmp_path / "spike.nc")
    data = {"store": str(store), "targets": ["PM2.5"], "horizon": 2}
    view = report.Scored(wlstme.train({"data": data, "model": "climatology"}, tmp_path / "run"))
    worst = case_figures.LeadSample.of(view, 2).episodes.iloc[0]
    start = view.clock.times(view.steps[int(worst["row"])])
    assert view.stations[int(worst["station"])] == "S00006"
    assert start <= dataset["time"].values[1_103] < start + np.timedelta64(24, "h")


def test_a_full_page_keeps_the_latest_times(event_run, monkeypatch):
    monkeypatch.setattr(case_figures, "PAGE_VALUES", 7 * 10 * 50)
    view = report.Scored(event_run)
    series = case_figures.page_series(view, tabs=1)
    assert list(series.leads) == ["1 h ahead", "3 h ahead"]
    assert series.times.tolist() == view.clock.local(view.steps[-50:]).to_numpy().tolist()
    np.testing.assert_array_equal(
        series.leads["3 h ahead"]["forecast"], view.forecast(3, slice(None))[:, -50:]
    )


@pytest.mark.parametrize("name", ["climatology", "gbm", "lstm", "mlp", "wlstme-paper"])
def test_every_kind_of_model_gets_a_page(name, plume_store, tmp_path, capsys):
    wlstme.open_store(plume_store).compute().isel(station=slice(3), time=slice(400)).to_netcdf(
        tmp_path / "s.nc"
    )
    data = {"store": str(tmp_path / "s.nc"), "targets": ["PM2.5"], "past": ["TEMP"], "horizon": 2}
    short = {"steps": 4, "checks": 2, "hidden": 8} if "lstm" in name else {}
    run = wlstme.train({"data": data, "model": {"name": name, **short}}, tmp_path / "run")
    text = text_of(run / "report.html")
    assert f"{name} forecasts PM2.5 with a mean absolute error" in text
    assert "Importance of each input" in text
    assert "Neighbour weight" not in text


@pytest.mark.parametrize(
    "broken", ["report.pages.run_page.write_page", "inference.explanation.explain"]
)
def test_a_failure_loses_no_run(broken, plume_config, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(f"wlstme.{broken}", lambda *arguments: 1 / 0)
    run = wlstme.train({"data": plume_config["data"], "model": "persistence"}, tmp_path / "run")
    assert json.loads((run / "test" / "metrics.json").read_text())["PM2.5"]["mae"] > 0
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert (run / "report.html").exists() == broken.endswith("explain")


def test_a_moved_run_is_drawn_without_torch(event_run, tmp_path):
    run = shutil.copytree(event_run, tmp_path / "moved")
    shutil.rmtree(run / "model")
    code = "import sys, wlstme.report as r\n"
    code += "r.write_run_page(sys.argv[1]); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, run], capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    assert "Run moved" in text_of(run / "report.html")


def test_another_evaluation_gets_its_own_page(naive_run, plume_store, tmp_path):
    run = shutil.copytree(naive_run, tmp_path / "run")
    before = (run / "report.html").read_bytes()
    results = wlstme.evaluate(run, overrides={"evaluation.above": [50]})
    assert "above 50 µg/m³" not in text_of(run / "report.html")
    assert "above 50 µg/m³" in text_of(results.folder / "report.html")
    assert (run / "report.html").read_bytes() == before


def test_the_main_figures_hold_no_observations(event_run):
    names = set(run_page.main_figures(event_run))
    assert {"station_map", "error_by_lead", "weights_by_wind"} < names
    assert not {"station_series", "observed_against_forecast"} & names


def test_the_page_says_what_a_warning_is(event_run):
    warn_at = report.Scored(event_run).warn_at("above_40")
    assert f"a chance of at least {100 * warn_at:.3g}%" in text_of(event_run / "report.html")


def test_verified_forecasts_get_their_skill_day_by_day(event_run, plume_store, tmp_path):
    issues = np.datetime64("2020-02-15T06") + np.timedelta64(24, "h") * np.arange(3)
    forecasts = [wlstme.forecast(event_run, plume_store, at=at) for at in issues]
    alone = wlstme.verify(forecasts[0], plume_store, tmp_path / "one")
    results = wlstme.verify(forecasts, plume_store, tmp_path / "all")
    first, best = alone.metrics["PM2.5"], naive.best(results.metrics["PM2.5"], results.fair)
    expected = 100 * (1 - first["mae"] / first[f"{best}_mae"])
    rows = rows_with(skill_by_period(report.Scored(results)), "series")
    assert [row["at"] for row in rows] == ["2020-02-15", "2020-02-16", "2020-02-17"]
    assert rows[0]["y"] == pytest.approx(expected, abs=0.01)
    assert "Skill over time" in text_of(results.folder / "report.html")


def test_a_model_has_one_colour_in_a_comparison(event_run, naive_run):
    result = wlstme.compare([event_run, naive_run])
    best, other = result.overall["model"]
    winners, choice, _ = comparison_page._stations(result, "PM2.5")
    scale = winners.chart["layer"][-1]["encoding"]["color"]["scale"]
    colours = dict(zip(scale["domain"], scale["range"], strict=True))
    ends = choice.figures[other].chart["layer"][-1]["encoding"]["color"]["scale"]["range"]
    assert (ends[0], ends[-1]) == (colours[other], colours[best])  # less error lies to the left


def test_a_comparison_maps_each_stations_winner(event_run, naive_run, tmp_path):
    result = wlstme.compare([event_run, naive_run], tmp_path / "compare.html")
    best = result.by_station[result.by_station["best"]]
    drawn = rows_with(report.winner_map(result), "series")
    assert {row["station"]: row["series"] for row in drawn} == dict(
        best[["station", "model"]].values
    )
    ranked = rows_with(report.ranking(result), "low")
    assert [row["high"] for row in ranked] == pytest.approx(list(result.overall["mae_high"]), 1e-5)
    assert f"{result.overall['model'][0]} ranks first" in text_of(tmp_path / "compare.html")


def test_forecast_figures_hold_the_forecast(naive_run, plume_store):
    forecast = wlstme.forecast(naive_run, plume_store, at="2020-02-10T06:00")
    figure = report.forecast_map(forecast, lead=2)
    assert figure.title == "Forecast of PM2.5, 2020-02-10 08:00 (+2 h)"
    drawn = [row["step0"] for row in rows_with(figure, "step0")]
    assert drawn == pytest.approx(forecast["PM2.5"].sel(lead=2).values, 1e-5)
    rows = rows_with(report.forecast_series(forecast, "S00001"), "forecast")
    assert [row["forecast"] is None for row in rows[-4:]] == [True, False, False, False]
