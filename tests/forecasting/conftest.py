import pytest
import xarray as xr

import wlstme


@pytest.fixture(scope="session")
def office_run(plume_config, tmp_path_factory):
    """Two members, thresholds on both sides, and a held-out station."""
    overrides = {
        "model.members": 2,
        "data.hold_out": ["S00007"],
        "evaluation.above": [35],
        "evaluation.below": [20],
    }
    return wlstme.train(plume_config, tmp_path_factory.mktemp("office") / "run", overrides)


@pytest.fixture(scope="session")
def bundle(office_run):
    return wlstme.export(office_run, office_run.parent / "bundle")


@pytest.fixture
def store(plume_store):
    """The training data in memory, free to change."""
    return xr.load_dataset(plume_store)


@pytest.fixture(scope="session")
def at():
    """An issue time in the test period, with the model's whole history before it."""
    return "2020-02-17T09:00:00"
