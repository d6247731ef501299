"""Forecast anything measured at a network of stations.

Each command of `wlstme` is the function of the same name here, imported on first use.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "UserError": "datamodules.errors",
    "open_store": "datamodules.store",
    "ingest": "datamodules.ingest.command",
    "simulate": "datamodules.simulate.command",
    "inspect": "wlstme.report.inspection",
    "demo": "wlstme.training.demonstration",
    "prepare": "wlstme.training.preparation",
    "train": "wlstme.training.experiment",
    "evaluate": "wlstme.training.assessment",
    "tune": "wlstme.training.tuning",
    "compare": "wlstme.comparison",
    "export": "wlstme.forecasting.exporting",
    "forecast": "wlstme.forecasting.issuing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wlstme' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
