"""What the commands share: the options that say where to compute, and how a stage is called."""

import os
from collections.abc import Callable, Iterable
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

Summary = TypeVar("Summary")

_PANEL = "Where to compute"
_MASKS = "How to read masks"
_NAMED_FAILURES = 5


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


WorkersOption = Annotated[
    int | None,
    typer.Option(
        "--workers",
        min=1,
        metavar="N",
        help="CPU workers to start here. By default, as many as cores and memory allow.",
        rich_help_panel=_PANEL,
    ),
]
ClusterOption = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS|FILE.toml",
        help="A running Dask scheduler, or a file that describes Slurm jobs.",
        rich_help_panel=_PANEL,
    ),
]
DeviceOption = Annotated[
    Device, typer.Option("--device", help="Where the backbone runs.", rich_help_panel=_PANEL)
]
ForegroundOption = Annotated[
    list[str] | None,
    typer.Option(
        "--foreground",
        metavar="VALUES",
        help="The values that mark the object, such as 1,3 or 129-255 or '#fa3253'.",
        rich_help_panel=_MASKS,
    ),
]
IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore",
        metavar="VALUES",
        help="The values of pixels that count neither way, such as 255 for a void outline.",
        rich_help_panel=_MASKS,
    ),
]
MaskSuffixOption = Annotated[
    str,
    typer.Option("--mask-suffix", metavar="TEXT", help="What masks add to a name, such as _gt."),
]
ImageColumnOption = Annotated[
    str | None,
    typer.Option(
        "--image-column",
        metavar="NAME",
        help="The column of photos in Parquet files, such as data.image.",
    ),
]
UnusualMasksOption = Annotated[
    bool,
    typer.Option(
        "--unusual-masks",
        help="Go on although the masks look swapped with the photos, all white or inverted.",
        rich_help_panel=_MASKS,
    ),
]


def run_stage(
    stage: Callable[..., Summary],
    *args: Any,
    workers: int | None,
    cluster: str | None,
    device: str = "auto",
    **kwargs: Any,
) -> Summary:
    """Call a flow with the cluster that the options describe."""
    from saliency_flows.cluster.handle import Cluster

    with Cluster(cluster, workers=workers, device=str(device)) as handle:
        return stage(*args, cluster=handle, **kwargs)


def exit_if_failed(failures: Iterable[tuple[str, str]], count: int) -> None:
    """Name the first few of `count` inputs that failed, each with its cause, and exit with 3."""
    from saliency_flows.console import say

    if not count:
        return
    say(f"{count:,} failed:")
    named = list(islice(failures, _NAMED_FAILURES))
    for name, cause in named:
        say(f"  {name}: {cause}")
    if count > len(named):
        say(f"  and {count - len(named):,} more")
    raise typer.Exit(3)


def prefect_is_configured() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    # Importing Prefect takes a second, so ask it only where it has settings to read.
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"))
    if not (profiles.exists() or Path("prefect.toml").exists()):
        return False
    from saliency_flows.recording.server import configured_api

    return configured_api() is not None
