import html
import re

import numpy as np
import pandas as pd
import pytest

import wlstme
from wlstme import report
from wlstme.report.figures.forecast_figures import Outlook
from wlstme.report.pages.forecast_page import write_forecast_page


@pytest.fixture
def forecast(event_run, plume_store):
    store = wlstme.open_store(plume_store)
    sites = pd.DataFrame({"lat": store["lat"][:4] + 0.01, "lon": store["lon"][:4]}, list("abcd"))
    return wlstme.forecast(event_run, plume_store, at="2020-02-17T09:00", sites=sites)


def words(forecast, folder):
    page = write_forecast_page(forecast, folder / "page.html").read_text("utf-8")
    body = page.partition("<body>")[2].partition("<script")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def test_it_opens_with_every_place_at_risk_and_its_hours(forecast, tmp_path):
    forecast["PM2.5_p_above_40"][:] = [[0.1], [0.6], [0.9]]
    text = words(forecast, tmp_path)
    assert "above 40 µg/m³: 14 of 14 places, 2020-02-17 11:00 to 2020-02-17 12:00" in text[:300]
    assert text.count("2020-02-17 11:00 2020-02-17 12:00 90.0%") == 14


def test_a_quiet_day_names_its_highest_chance(forecast, tmp_path):
    forecast["PM2.5_p_above_40"][:] = 0.01
    forecast["PM2.5_p_above_40"].attrs["warn_at"] = 0.3
    forecast["PM2.5_p_above_40"].loc[2, "b"] = 0.25
    assert (
        "No place's chance of PM2.5 above 40 µg/m³ reaches 30%. The highest chance is 25.0%, at b "
        "on 2020-02-17 11:00."
    ) in words(forecast, tmp_path)


def test_the_series_opens_at_the_place_most_at_risk(forecast):
    forecast["PM2.5_p_above_40"][:] = 0.01
    forecast["PM2.5_p_above_40"].loc[2, "b"] = 0.6
    forecast["PM2.5"].loc[1, "a"] = 500
    series = Outlook(forecast, None).series()
    assert series.stations[series.first] == "b"


def test_each_reason_is_given_once_with_its_places(forecast, tmp_path):
    reasons = ["PM2.5 is stuck. RAIN is missing.", "RAIN is missing.", *[""] * 12]
    text = words(forecast.assign_coords(reason=("station", np.array(reasons, object))), tmp_path)
    assert "Trust S00000 less. PM2.5 is stuck. Trust S00000, S00001 less. RAIN is missing." in text


def test_a_saved_series_has_its_threshold(forecast, tmp_path):
    figure = report.forecast_series(forecast, "a")
    assert figure.title == "Site a"
    assert [{"limit": 40}] in figure.spec()["datasets"].values()
    assert ">threshold<" in figure.save(tmp_path / "a.svg").read_text("utf-8")
