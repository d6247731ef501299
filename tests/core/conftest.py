import numpy as np
import pytest
import torch

from datamodules import fitting, splits
from datamodules.simulate.plume import plume
from datamodules.station_data import StationData
from wlstme.config import load_experiment
from wlstme.models import model_class


@pytest.fixture(scope="session")
def _network():
    return plume(stations=8, steps=600).compute()


@pytest.fixture
def network(_network):
    """Eight stations and 600 hours in memory, free to change."""
    return _network.copy(deep=True)


@pytest.fixture
def configure(tmp_path):
    """Saves a dataset, and gives the config of a quick experiment on it."""

    def configure(dataset, overrides=()):
        store = tmp_path / f"store-{len(list(tmp_path.glob('store-*')))}.nc"
        dataset.to_netcdf(store)
        data = {"store": str(store), "targets": ["PM2.5"], "horizon": 3}
        data |= {"past": ["RAIN"], "future": ["TEMP", "wind_u", "wind_v"]}
        base = {"data": data, "model": {"steps": 8, "checks": 2, "members": 1}}
        base["trainer"] = {"precision": "32-true", "accelerator": "cpu"}
        return load_experiment(base, dict(overrides)).model_dump(mode="json")

    return configure


@pytest.fixture
def untrained(configure):
    """Data, periods and a model with random weights, which hides no dependence on an input."""

    def untrained(dataset, overrides=()):
        experiment = load_experiment(configure(dataset, overrides))
        config = fitting.resolve(experiment.data)
        source = fitting.open_source(config)
        schema = fitting.fit_schema(config, experiment.model, source)
        data = StationData(schema, source, hidden=np.array(schema.stations.held_out))
        periods = splits.periods_of(config.split, schema.clock)
        kind = model_class(experiment.model.name)
        model = kind(kind.resolve(experiment, data, periods).model, schema)
        random = torch.Generator().manual_seed(0)
        for weight in model.forecaster.parameters():
            weight.data += 0.05 * torch.randn(weight.shape, generator=random)
        return data, periods, model

    return untrained
