"""`mlp`: small networks for each station, season or attribute value, all trained at once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.errors import UserError, listing, suggestion
from datamodules.schema import Schema
from datamodules.station_data import StationData
from wlstme.baselines.arrays import read_arrays, write_arrays
from wlstme.baselines.grouping import Grouping
from wlstme.baselines.lessons import Lesson, lessons_by_group
from wlstme.baselines.mlp_settings import MlpSettings
from wlstme.baselines.perceptrons.batching import Table, Task, fit_bank
from wlstme.baselines.perceptrons.ensemble import Bank, Ensemble
from wlstme.baselines.perceptrons.training import Recipe
from wlstme.baselines.predictors import Rows
from wlstme.baselines.tabular import TabularModel
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.evaluation.thresholds import events_of
from wlstme.models import Job

if TYPE_CHECKING:
    import onnx


class Mlp(TabularModel):
    """Network 0 learns from all stations. It also serves the groups that have none of their own."""

    Settings = MlpSettings

    def __init__(self, settings: Any, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.grouping = Grouping(settings.group, settings.seasons, schema)
        for label in set(settings.overrides) - set(self.grouping.labels):
            hint = suggestion(label, self.grouping.labels) if self.grouping.labels else ""
            raise UserError(f"model.overrides: no network is trained for '{label}'. {hint}")
        self.asked = self._asked_thresholds()
        self.limits = np.zeros(0)
        """Each target's threshold, for a classifier."""
        self.network_of = np.zeros(len(self.grouping) + 1, np.int64)
        """For each group, and last for a row without one."""
        self.ensemble = Ensemble(np.zeros(0), [], 0)
        self.run_graph: Callable[[dict[str, np.ndarray]], np.ndarray] = self.ensemble.run
        """Runs the networks. A bundle puts onnxruntime here."""
        self._reported = 0

    def _asked_thresholds(self) -> list[float | str]:
        asked, targets = self.settings.threshold, self.schema.targets
        if isinstance(asked, dict) and set(asked) != set(targets):
            raise UserError(f"model.threshold: give one for each target ({listing(targets)}).")
        asked = [asked[name] if isinstance(asked, dict) else asked for name in targets]
        return [] if asked[0] is None else asked

    @property
    def threshold(self) -> dict[str, float]:
        return dict(zip(self.schema.targets, self.limits.tolist(), strict=False))

    def fit(self, data: StationData, job: Job) -> None:
        settings, random = self.settings, np.random.default_rng(job.experiment.seed)
        self.limits = np.array([self._limit(n, data, job) for n in range(len(self.asked))])
        weight = None if settings.class_weight == "balanced" else settings.class_weight
        logits = len(self.limits) * len(self.schema.leads)
        task = Task(settings.scaling, self.squared, logits, weight)
        scalings: list[np.ndarray] = []
        banks: list[Bank] = []
        for recipe, lessons in self._batches(data, job):
            tables = [(self._table(a), self._table(b)) for a, b in lessons.values()]
            # Only the first batch reports, so that the curve is of one set of rows.
            report = None if banks else partial(self._report, job, list(lessons.values()))
            trained = fit_bank(recipe, task, tables, random, report)
            self.network_of[list(lessons)] = numbers = len(scalings) + np.arange(len(lessons))
            scalings += list(trained.scaling)
            banks.append(replace(trained.banks[0], networks=numbers))
        self._use(Ensemble(np.array(scalings), banks, logits))
        self.record_validation(data, job, self._reported + 1)

    def _limit(self, target: int, data: StationData, job: Job) -> float:
        asked = EvaluationSettings(above=[self.asked[target]])
        return events_of(data, job.periods.training, asked, self.schema.targets[target])[0].value

    def _batches(self, data: StationData, job: Job) -> Iterator[tuple[Recipe, dict[int, Lesson]]]:
        """The groups that are trained together. The first is -1, the shared network."""
        for lessons in lessons_by_group(self, self.grouping, data, job):
            by_recipe: dict[str, list[int]] = {}
            for group in lessons:
                recipe = self.settings.recipe(self.grouping.label(group))
                by_recipe.setdefault(recipe.model_dump_json(), []).append(group)
            for text, groups in by_recipe.items():
                recipe = Recipe.model_validate_json(text)
                inputs, answers = self._table(lessons[groups[0]][0][:1])
                count = recipe.networks_at_once(recipe.shape(inputs.shape[1], answers.shape[1]))
                for start in range(0, len(groups), count):
                    yield recipe, {group: lessons[group] for group in groups[start : start + count]}

    def _table(self, rows: Rows) -> Table:
        answers = [self.coding.encode(rows.observed, rows.level)]
        if self.limits.size:
            passed = rows.observed > self.limits.astype(np.float32)
            answers.append(np.where(np.isnan(rows.observed), rows.observed, passed))
        return rows.wide(), np.stack(answers, axis=1).reshape(len(rows), -1)

    def _report(self, job: Job, lessons: list[Lesson], epoch: int, so_far: Ensemble) -> None:
        errors = []
        for number, (_, rows) in enumerate(lessons):
            feed = {"predictors": rows.wide()[None], "network": np.array([number])}
            coded = self._by_lead(so_far.run(feed)[0])[..., : len(self.schema.targets)]
            errors.append(self.coding.decode(coded, rows.level) - rows.observed)
        self._reported = epoch
        levels = np.concatenate([rows.level for _, rows in lessons])
        job.record(epoch, self.figures(np.concatenate(errors), levels))

    def outputs(self, data: StationData, rows: Rows) -> np.ndarray:
        networks = self.network_of[self.grouping.numbers(data.graph, rows.station, rows.step)]
        order = networks.argsort(kind="stable")
        used, starts, counts = np.unique(networks[order], return_index=True, return_counts=True)
        table = rows.wide()
        outputs = np.empty((len(rows), self.ensemble.banks[0].shape.sizes[-1]), np.float32)
        for count in np.unique(counts):  # networks with as many rows run as one batch
            chosen = order[starts[counts == count, None] + np.arange(count)]
            feed = {"predictors": table[chosen], "network": used[counts == count]}
            outputs[chosen] = self.run_graph(feed)
        return self._by_lead(outputs)

    def _by_lead(self, outputs: np.ndarray) -> np.ndarray:
        parts = outputs.reshape(len(outputs), -1, len(self.schema.leads), len(self.schema.targets))
        return np.concatenate(parts.swapaxes(0, 1), axis=-1)

    def onnx_graph(self) -> "onnx.ModelProto":
        """What `run_graph` computes, as an ONNX model."""
        return self.ensemble.onnx_graph()

    def graph_example(self) -> dict[str, np.ndarray]:
        """Inputs for `run_graph`."""
        return self.ensemble.example()

    def _use(self, ensemble: Ensemble) -> None:
        self.ensemble, self.run_graph = ensemble, ensemble.run

    def save(self, folder: Path) -> None:
        arrays = self.ensemble.arrays() | {"network_of": self.network_of, "limits": self.limits}
        write_arrays(folder / "mlp.npz", arrays)

    def load(self, folder: Path) -> None:
        arrays = read_arrays(folder / "mlp.npz")
        self.network_of, self.limits = arrays["network_of"], arrays["limits"]
        self._use(Ensemble.from_arrays(arrays))
