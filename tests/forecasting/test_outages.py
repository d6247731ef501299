import numpy as np
import pytest

import wlstme
from wlstme import UserError

HOUR = np.timedelta64(1, "h")


@pytest.mark.parametrize("name", ["RAIN", "PM2.5"])
def test_a_stopped_feed_is_named_and_stops_no_forecast(hardy, store, at, name):
    store[name].loc[np.datetime64(at) - 7 * HOUR :] = np.nan
    found = wlstme.forecast(hardy, store, at=at)
    assert np.isfinite(found["PM2.5_quantiles"]).all() and found["degraded"].all()
    why = f"{name} has no value at any station after 2020-02-17T01:00:00."
    assert found["reason"].str.startswith(why).all()


def test_a_late_run_is_named_and_stops_no_lead(hardy, store, at, with_runs):
    late = with_runs(store).sel(issued=slice(None, "2020-02-16T06:00"))
    found = wlstme.forecast(hardy, late, at=at)
    assert np.isfinite(found["PM2.5_quantiles"]).all() and found.sizes["lead"] == 3
    why = "TEMP and wind_u and wind_v are missing at every station at 2020-02-17T10:00:00 to "
    assert found["reason"].str.contains(why).all()


def test_with_every_input_down_there_is_no_forecast(hardy, store):
    with pytest.raises(UserError, match="stale"):
        wlstme.forecast(hardy, store, at=store["time"].values[-1] + 48 * HOUR)
