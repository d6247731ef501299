"""Starting a network from the weights of another run, whose stations may be others."""

import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.common.console import say
from datamodules.common.errors import UserError, listing
from datamodules.config import DataConfig
from datamodules.schema import Schema, Stations
from datamodules.schema.fitting import fit_schema
from datamodules.splits import Period
from datamodules.store.source import Source
from wlstme.models import Job, ModelSettings
from wlstme.nn.forecaster import Forecaster
from wlstme.training.checkpoints import Refit, averaged_weights, read_checkpoint

LEAST_SHARE = 0.5
"""A warm start that fills less of the weights than this is taken for a mistake."""
PERTURBATION = 0.1
"""A repeated member is moved by this share of how two fresh ones differ. An exact copy would see
the same batches and dropout, and stay a copy."""
LAYERS = ("hidden", "heads", "fusion", "modulate", "outage", "layers", "regression", "frequencies")
"""Settings that shape the weights, and would otherwise follow the data."""


def aligned(
    start: Path, settings: ModelSettings, config: DataConfig, source: Source
) -> tuple[ModelSettings, Schema]:
    """The settings and schema. They take the earlier run's order of variables, so that its weights
    meet the ones they know, and its features and layers, which otherwise follow the data's size."""
    checkpoint, earlier = _earlier(start)
    stored = checkpoint["hyper_parameters"]["model"]
    then = {"modulate": False, "outage": 0.0, "layers": 2, "regression": False, "frequencies": 0}
    then |= earlier.features.model_dump()
    then |= {key: stored[key] for key in (*LAYERS, "neighbours") if stored.get(key) is not None}
    now = settings.model_copy(
        update={k: v for k, v in then.items() if getattr(settings, k, 0) is None}
    )
    schema = fit_schema(config, now, source)
    reordered: dict[str, Any] = {
        role: getattr(earlier, role)
        for role in ("past", "future", "static")
        if set(getattr(earlier, role)) == set(getattr(schema, role))
    }
    return now, replace(
        schema, seasonal=earlier.seasonal, usual_course=earlier.usual_course, **reordered
    )


def start_warm(forecaster: Forecaster, schema: Schema, job: Job) -> None:
    """Copy each weight that fits. A station keeps its embedding, and a new one starts as unknown."""
    assert job.warm_start
    checkpoint, earlier = _earlier(job.warm_start)
    _refuse_other_variables(earlier, schema)
    same = _same_stations(earlier.stations, schema.stations)
    weights = averaged_weights(checkpoint)
    if (same >= 0).any() and set(earlier.targets) & set(schema.targets):
        spans = [earlier.clock.times(np.array(span)) for span in checkpoint["learned_from"]]
        learned = Period.of(*(tuple(schema.clock.steps(span)) for span in spans))
        _refuse_leaks(learned, schema, same, job.periods.test)
        if (refit := Refit.of(checkpoint)) and _overlap(learned, job.periods.validation):
            weights = refit.validated  # or this run would validate and calibrate in-sample
    wanted = forecaster.state_dict()
    given = _by_member(weights, checkpoint["hyper_parameters"]["model"]["members"], wanted)
    for name, layer in forecaster.named_modules():
        by_station = isinstance(layer, torch.nn.Embedding) and layer.num_embeddings == len(same) + 1
        if by_station and len(given.get(f"{name}.weight", ())) == len(earlier.stations.ids) + 1:
            given[f"{name}.weight"] = given[f"{name}.weight"][np.r_[0, same + 1]]
    fresh = [n for n, w in wanted.items() if n not in given or given[n].shape != w.shape]
    share = 1 - sum(wanted[n].numel() for n in fresh) / sum(w.numel() for w in wanted.values())
    if share < LEAST_SHARE:
        raise UserError(
            f"warm_start: only {share:.0%} of this network's weights have a match in "
            f"{job.warm_start}. Use its model settings, variables and horizon."
        )
    forecaster.load_state_dict({n: w if n in fresh else given[n] for n, w in wanted.items()})
    known = f"{(same >= 0).sum()} of the {len(same)} stations"
    afresh = f"; these differ in size and start afresh: {listing(fresh)}" if fresh else ""
    say(f"Starting from {job.warm_start}, which knows {known}{afresh}")


def _refuse_other_variables(earlier: Schema, now: Schema) -> None:
    """Weights know a variable by its position. With only more variables, or only fewer, the layers
    that read them differ in size and start afresh. A new target may take an old one's place."""
    if any(n in now.targets and now.targets.index(n) != at for at, n in enumerate(earlier.targets)):
        raise UserError(
            f"warm_start: that run's targets are {listing(earlier.targets)}. Keep them in their "
            "places in data.targets."
        )
    before, after = _columns(earlier), _columns(now)
    changed = [key for key in before if before[key] != after[key]]
    grew = len(now.targets) - len(earlier.targets)
    more = grew >= 0 and all(set(before[key]) < set(after[key]) for key in changed)
    fewer = grew <= 0 and all(set(before[key]) > set(after[key]) for key in changed)
    if not (more or fewer):
        differences = "; ".join(
            f"data.{key} has {listing(after[key]) or 'nothing'} where that run had "
            f"{listing(before[key]) or 'nothing'}"
            for key in changed
        )
        raise UserError(
            f"warm_start: its weights would meet other variables ({differences}). "
            "Use that run's, or only add to them, or only leave some out."
        )


def _columns(schema: Schema) -> dict[str, list[str]]:
    """The names of a network's inputs, by the key that sets them. A text has one for each value."""
    static = []
    for name in schema.static:
        values = itertools.compress(schema.stations.attributes[name], schema.stations.trained)
        static += sorted({f"{name}={v}" for v in values if isinstance(v, str)}) or [name]
    edges = list(schema.edges.attributes) if schema.edges else []
    return {"past": schema.past, "future": schema.future, "static": static, "edges": edges}


def _by_member(
    weights: dict[str, torch.Tensor], count: int, fresh: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """The earlier weights under the names of these fresh ones. A larger ensemble takes the earlier
    members in turn."""
    theirs = {n: re.sub(r"\d+", lambda k: str(int(k[0]) % count), n, count=1) for n in fresh}
    given = {name: weights[other] for name, other in theirs.items() if other in weights}
    for name, weight in given.items():
        if name != theirs[name] and weight.ndim > 1 and weight.shape == fresh[name].shape:
            given[name] = weight + PERTURBATION * (fresh[name] - fresh[theirs[name]])
    return given


def _earlier(given: Path) -> tuple[dict[str, Any], Schema]:
    path = given / "checkpoints" / "best.ckpt" if given.is_dir() else given
    if not path.is_file():
        raise UserError(f"warm_start: there is no {path}. Give a network's run or checkpoint.")
    checkpoint = read_checkpoint(path)
    return checkpoint, Schema.from_json(checkpoint["hyper_parameters"]["schema"])


def _same_stations(earlier: Stations, now: Stations) -> np.ndarray:
    """Each station's position among those trained on earlier, or -1. An id alone is no match."""
    known = zip(earlier.ids, earlier.lat, earlier.lon, strict=True)
    positions = {place: n for n, place in enumerate(known) if earlier.trained[n]}
    return np.array([positions.get(p, -1) for p in zip(now.ids, now.lat, now.lon, strict=True)])


def _overlap(one: Period, other: Period) -> bool:
    return any(a < d and c < b for a, b in one.ranges for c, d in other.ranges)


def _refuse_leaks(learned: Period, schema: Schema, same: np.ndarray, test: Period) -> None:
    if seen := np.array(schema.stations.ids)[(same >= 0) & schema.stations.held_out].tolist():
        raise UserError(
            f"warm_start: that run trained on {listing(seen)}, which this one holds out."
        )
    if _overlap(learned, test):
        last = schema.clock.label(max(stop for _, stop in learned.ranges))
        raise UserError(
            f"warm_start: that run learned from these stations until {last}, within this test "
            f"period ({test.describe(schema.clock)}). Move data.split.test later."
        )
