"""`pretrain`: from many stores to weights that are tied to none."""

import os
from dataclasses import replace
from pathlib import Path

from datamodules.common.console import say
from datamodules.common.errors import UserError, counted
from datamodules.common.files import replacing, room_to_write, write_json
from datamodules.loading.corpus import Corpus
from datamodules.schema import Schema
from datamodules.station_data import StationData
from datamodules.store.opening import closing_files
from wlstme.cluster import launch, ranks
from wlstme.models import Job
from wlstme.pretrained_files import DESCRIPTION, PRETRAINED_VERSION
from wlstme.runs.config import ConfigLike, Overrides, flattened
from wlstme.runs.folder import Run
from wlstme.runs.pretraining import OnCorpus, Pretraining, one_variable
from wlstme.runs.tracking import tracking


@closing_files()
def pretrain(config: ConfigLike, out: str | os.PathLike[str], overrides: Overrides = ()) -> Path:
    """Train one network on all the config's `stores` into the folder `out`, or resume it there.

    `forecast` takes that folder as its model, and `train` as `model.weights` of `pretrained`.
    """
    asked, run = Pretraining.load(config, overrides), Run(out)
    plain = asked.model_dump(mode="json")
    with (
        room_to_write(out),
        launch.joined(asked.trainer, "pretrain", plain, os.path.abspath(out)),
        run.locked_by_first(),
    ):
        data, periods = one_variable(asked.model)
        settings, trainer = OnCorpus.resolve(asked.model, asked.trainer, data, periods)
        resolved = asked.model_copy(update={"model": settings, "trainer": trainer})
        corpus = Corpus(asked.stores, asked.simulated, asked.seed)
        schema = replace(data.schema, fingerprint=corpus.fingerprint)
        ranks.first(lambda: _begin(run, resolved, schema))
        run.share_record()
        say(
            f"Pretraining on {len(corpus.pool.held['values']):,} values of "
            f"{counted(len(asked.stores), 'store')} and {asked.simulated:,} simulated networks"
        )
        model = OnCorpus(settings, schema, corpus)
        with tracking(run, resolved) as tracker:
            model.fit(data, Job(asked.seed, periods, tracker.log, run.checkpoints, trainer))
            ranks.first(lambda: _save(run, model, data))
        if ranks.rank() == 0:
            say(f"To use the weights: wlstme forecast {run.folder} --store STORE --target NAME")
    return run.folder


def _begin(run: Run, asked: Pretraining, schema: Schema) -> None:
    """Stores may move and devices change. All else must stay, once something has been learned."""
    moved = {"stores": {"__all__": {"store"}}}
    defining = asked.model_dump(
        mode="json", include={"stores", "simulated", "model", "seed"}, exclude=moved
    )
    defining["the stores' values"] = schema.fingerprint
    if not run.has_weights():
        return run.begin(defining, asked, schema)
    then, now = flattened(run.read_record()["requested"]), flattened(defining)
    for key in (key for key in now if now[key] != then.get(key)):
        raise UserError(f"{run.folder} holds a run that differs in {key}. Choose another --out.")


def _save(run: Run, model: OnCorpus, data: StationData) -> None:
    model.forecaster.cpu()
    with replacing(run.model, stale=["*"]) as folder:
        folder.mkdir()
        model.save(folder)
        model.export(folder, data)
        described = {"version": PRETRAINED_VERSION, "model": model.settings.model_dump(mode="json")}
        write_json(folder / DESCRIPTION, described)
