"""One Weights & Biases run for each experiment. Nothing that goes wrong here stops training."""

import netrc
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from datamodules.common.console import say
from wlstme.cluster import ranks
from wlstme.cluster.pausing import Paused
from wlstme.cluster.trainer_settings import trainer_settings
from wlstme.evaluation.results import Results
from wlstme.runs.config import RunSettings
from wlstme.runs.folder import Run
from wlstme.runs.history import History

QUIET: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_save_requirements": False,
    "x_disable_meta": True,  # the command line can hold secrets
    "init_timeout": 30,
    "finish_timeout": 40,  # so that a job ends within a minute, W&B's own shutdown included
    "finish_timeout_raises": True,
}
ANSWER_SECONDS = 5
SEND_LATER = "The results are saved, and the same command sends them later"
PUBLIC_HOSTS = ("api.wandb.ai", "api.forge.coreweave.com")
"""Names of one service, which takes a key that was stored for either."""
ISOLATED: dict[str, Any] = {"x_disable_machine_info": True, "x_disable_stats": True}
"""For offline runs: W&B's system monitor may ask a cloud's metadata service about the machine."""


def mode_of(experiment: RunSettings) -> str:
    """`online` only for a user who names a project and is logged in; else `offline` or `disabled`."""
    asked = experiment.wandb.mode or os.environ.get("WANDB_MODE") or "online"
    if asked == "disabled" or not trainer_settings(experiment.trainer).logger:
        return "disabled"
    return "online" if asked == "online" and _project(experiment) and _logged_in() else "offline"


@contextmanager
def tracking(run: Run, experiment: RunSettings) -> Iterator["Tracker"]:
    """A tracker, which on the first rank records until the block ends."""
    tracker = Tracker(run)
    if ranks.rank() or (mode := mode_of(experiment)) == "disabled":
        yield tracker
        return
    scratch = str(run.folder.absolute() / "wandb/staging")  # or it fills the home folder
    environment = {
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DATA_DIR": scratch,
        "WANDB_CACHE_DIR": scratch,
    }
    with _environment(environment):
        failed = True
        try:
            tracker.start(experiment, mode)
            yield tracker
            failed = False
        except Paused:
            failed = False
            raise
        finally:
            tracker.finish(failed)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(earlier)


class Tracker:
    """Logs to the run's `history`, and to W&B once started. After a failure of W&B it says so and
    goes on without."""

    def __init__(self, run: Run) -> None:
        self.run, self.working, self.named = run, False, False
        self.history = History(run.history)
        self.session: Any = None
        self._cleanup = ExitStack()

    @contextmanager
    def _guarded(self, consequence: str = "The run goes on without it") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.working = False
            cause = (
                error if isinstance(error, ConnectionError) else f"{type(error).__name__}: {error}"
            )
            say(f"W&B failed ({str(cause).strip():.200}). {consequence}.")

    def _require_server(self) -> None:
        """Before a table or a file. W&B would retry for long, and then blame the login."""
        if not self.session.offline and (silence := unreachable()):
            raise ConnectionError(silence)

    def start(self, experiment: RunSettings, mode: str) -> None:
        """Open the W&B run. What it lacks, as an offline one does, comes from `history`."""
        earlier = list(self.run.folder.glob("wandb/offline-run-*"))
        self.named = bool(_project(experiment))
        shutil.rmtree(self.run.folder / "wandb/staging", ignore_errors=True)
        if mode == "online":
            with self._guarded("Recording offline"):
                self._open(experiment, mode)
        with self._guarded():
            if self.session is None:
                self._cleanup.close()  # the service would still hold the id of the failed attempt
                self._open(experiment, "offline")
            self.session.define_metric("*", step_metric="step")
            logged = self.session.summary.get("step", -1) if self.session.resumed else -1
            for row in self.history.rows:
                if row["step"] > logged:
                    self.session.log(row)
            for folder in earlier:
                if folder.name != Path(self.session.dir).parent.name:
                    shutil.rmtree(folder, ignore_errors=True)
            self.working = True
            if not self.session.offline:
                say(f"Follow it at {self.session.url}")

    def _open(self, experiment: RunSettings, mode: Any) -> None:
        import wandb

        settings, record = experiment.wandb, self.run.read_record()
        if wandb.run is None:  # the service is then ours, and must not keep this run's folders
            self._cleanup.callback(wandb.teardown)
        known = {"commit": record["commit"], "fingerprint": record["schema"]["fingerprint"]}
        # A job's prologue is where users export their keys.
        config = experiment.model_dump(mode="json", exclude={"dask": {"slurm"}})
        self.session = wandb.init(
            id=record["id"],
            project=_project(experiment) or "wlstme",
            entity=settings.entity,
            name=settings.name or os.environ.get("WANDB_NAME") or self.run.folder.absolute().name,
            group=settings.group,
            tags=settings.tags or None,
            config=without_passwords(config) | known,
            dir=self.run.folder.absolute(),
            mode=mode,
            resume="allow" if mode == "online" else None,
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(**QUIET | (ISOLATED if mode == "offline" else {})),
        )

    def log(self, step: int, metrics: dict[str, float]) -> None:
        """Log against our own `step`, which unlike W&B's may go back after a pre-emption."""
        if ranks.rank() == 0:
            self.history.add(step, metrics)
        if self.working:
            with self._guarded():
                self.session.log({"step": step, **metrics})

    def log_results(self, results: Results, figures: Callable[[], dict[str, Any]]) -> None:
        """Log the test scores, their tables and the report's figures."""
        if not self.working:
            return
        with self._guarded(SEND_LATER):
            import wandb

            self.session.summary.update(
                {
                    f"test/{name}/{target}": value
                    for target, scores in results.metrics.items()
                    for name, value in scores.items()
                }
            )
            self._require_server()
            tables = {by: results.table(by) for by in ("lead", "station")}
            self.session.log(
                {f"test/by_{by}": wandb.Table(dataframe=t) for by, t in tables.items()}
            )
            if self.named:  # drawing takes seconds, which a run that nobody looks at should not
                self._log_figures(figures())

    def _log_figures(self, figures: dict[str, Any]) -> None:
        import wandb

        images = {}
        with tempfile.TemporaryDirectory() as folder:
            for number, (name, figure) in enumerate(figures.items()):
                figure.save(path := f"{folder}/{number}.png")
                images[f"figures/{name}"] = wandb.Image(path)
            self.session.log(images)

    def finish(self, failed: bool) -> None:
        """Attach the best checkpoint of a finished run, and close."""
        best = self.run.checkpoints / "best.ckpt"
        if self.working and not failed and best.exists() and self.run.model.exists():
            with self._guarded(SEND_LATER):
                import wandb

                self._require_server()
                artifact = wandb.Artifact(f"model-{self.session.id}", type="model")
                artifact.add_file(str(best), skip_cache=True)
                self.session.log_artifact(artifact, aliases=["best"])
        with self._guarded("Its record may be incomplete"), self._cleanup:
            if self.session is not None:
                folder, offline = Path(self.session.dir).parent, self.session.offline
                self.session.finish(exit_code=int(failed))
                if offline:
                    say(f"W&B recorded offline. To upload: wandb sync {shlex.quote(str(folder))}")


def _project(experiment: RunSettings) -> str | None:
    return experiment.wandb.project or os.environ.get("WANDB_PROJECT")


def _logged_in() -> bool:
    """Looks where `wandb login` leaves its key. Asking wandb itself may prompt or connect."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    with suppress(OSError, ValueError, netrc.NetrcParseError):
        keys = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc")))
        host = urlsplit(server()).netloc
        return any(map(keys.authenticators, PUBLIC_HOSTS if host in PUBLIC_HOSTS else [host]))
    return False


def server() -> str:
    """The address of W&B, as its settings files and the environment give it."""
    import wandb

    settings = wandb.Settings(silent=True)
    settings.update_from_system_settings()
    return os.environ.get("WANDB_BASE_URL") or settings.base_url


def unreachable() -> str | None:
    """Why W&B's server cannot be reached, if it cannot. The request holds no key and no data."""
    import ssl
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    try:
        urlopen(url := server(), timeout=ANSWER_SECONDS).close()
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        # Both are answers. W&B has a login, and certificates, of its own.
        if isinstance(cause, ssl.SSLCertVerificationError) or (
            isinstance(error, HTTPError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR
        ):
            return None
        return f"{without_passwords(url)} does not answer: {cause}"
    return None


def without_passwords(values: Any) -> Any:
    """Settings without the credentials that a URL can carry."""
    if isinstance(values, dict):
        return {key: without_passwords(value) for key, value in values.items()}
    if isinstance(values, str) and "://" in values:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", values)
    return values
