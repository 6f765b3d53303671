"""`saliency schedule`."""

from typing import Annotated

import typer

from saliency_flows.cli.options import ClusterOption, Device, DeviceOption, WorkersOption


def command(
    file: Annotated[str, typer.Argument(metavar="EXPERIMENT.toml", help="What to do, and where.")],
    cron: Annotated[str, typer.Option(metavar="EXPR", help='When, such as "0 2 * * *".')],
    timezone: Annotated[
        str, typer.Option(metavar="NAME", help="The zone of those times, such as Europe/Paris.")
    ] = "UTC",
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Run an experiment on a schedule, until stopped."""
    from saliency_flows.schedule import serve

    serve(file, cron, timezone, workers=workers, cluster=cluster, device=str(device))
