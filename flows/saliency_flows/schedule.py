"""An experiment as a Prefect deployment, served from this process."""

import asyncio
import os
import re
import signal
import threading
import time
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.server.schemas.schedules import CronSchedule
from prefect.settings import PREFECT_UI_URL
from prefect.types.entrypoint import EntrypointType

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.io import urls
from saliency_core.io.digests import digest_of
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say, show
from saliency_flows.experiment import ExperimentSummary, experiment
from saliency_flows.orchestration import flow
from saliency_flows.parameters import HERE, Compute, Location
from saliency_flows.recording.server import prefect_api
from saliency_flows.steps.experiment_settings import OptionChanges, load_experiment


@flow
def schedule(
    file: Location,
    *,
    model: Location | None = None,
    recipe: Location | None = None,
    options: OptionChanges = None,
    cluster: Compute = HERE,
) -> ExperimentSummary:
    """One run of a scheduled experiment. The file is read afresh each time.

    Args:
        file: The experiment's file.
        model: For this run, test and predict with this model, and train none.
        recipe: For this run, train with this recipe.
        options: For this run, these take the place of the same options in [predict].
    """
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    changes = {"model": model, "recipe": recipe, "options": options}
    try:
        summary = experiment(file, **changes, on_model_change="keep", cluster=cluster)
    except SaliencyError as error:
        show(f"Error: {error}")
        raise
    for evaluation in summary.evaluations:
        say(evaluation.describe())
    for name, cause in summary.failures[:20]:
        show(f"Failed: {name}: {cause}")
    if summary.fault:
        show(f"Error: {summary.fault}")
    return summary


def serve(
    file: str, cron: str, timezone: str, *, workers: int | None, cluster: str | None, device: str
) -> None:
    first = _first_time(cron, timezone)
    file = urls.absolute(file)
    address = Cluster(cluster, workers=workers, device=device).address
    if any(url and urls.display(url) != url for url in (file, address)):
        raise UsageError(
            "Prefect would store the credentials in that address. Give them in the environment."
        )
    out = load_experiment(file).out
    stem = re.sub(r"[^\w.-]+", "-", urls.basename(file).removesuffix(".toml"))
    # Two files of one name are two deployments, and the same file is always the same one.
    name = f"{stem}-{digest_of(os.fsencode(file))[:6]}"
    scheduled: Any = schedule
    compute = {"address": address, "workers": workers, "device": device}
    with prefect_api():
        deployment = scheduled.to_deployment(
            name,
            schedule=Cron(cron, timezone=timezone),
            parameters={"file": file, "cluster": compute},
            # A run that falls due during another is dropped, so that no backlog builds up.
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        runner = Runner(name)
        runner.add_deployment(deployment)
        say(f"Serving {scheduled.name}/{name}, which writes to {urls.display(out)}.")
        say(f"The first run is due at {first:%Y-%m-%d %H:%M} {timezone}. Ctrl-C stops serving.")
        if ui := PREFECT_UI_URL.value():
            say(f"Runs and their artifacts: {urls.display(ui)}")
        asyncio.run(runner.start())


def _first_time(cron: str, timezone: str) -> datetime:
    try:
        now = datetime.now(ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(f"{timezone} is not a time zone such as UTC or Europe/Paris.") from None
    try:
        (first,) = asyncio.run(CronSchedule(cron=cron, timezone=timezone).get_dates(1, now))
    except ValueError:
        raise UsageError(f'"{cron}" is not a cron expression such as "0 2 * * *".') from None
    return first


def _end_with(parent: int) -> None:
    """Prefect starts each run as a process of its own, which would outlive a killed `schedule`."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)
