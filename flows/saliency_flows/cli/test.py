"""`saliency test`"""

from typing import Annotated

import typer

from saliency_flows.cli.compare import MetricsOption, chosen_metrics
from saliency_flows.cli.evaluate import ByOption, MetadataOption
from saliency_flows.cli.options import (
    ClusterOption,
    Device,
    DeviceOption,
    ForegroundOption,
    IgnoreOption,
    ImageColumnOption,
    MaskSuffixOption,
    WorkersOption,
    exit_if_failed,
    run_stage,
)


def command(
    datasets: Annotated[
        list[str],
        typer.Argument(
            metavar="DATASET...", help="Folders of photos and masks, tars, Parquet or COCO JSON."
        ),
    ],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Where to write the evaluations and their table.")
    ],
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="NAME|PATH",
            help="Once for each model; the first is the baseline. Without it, default.",
        ),
    ] = None,
    metrics: MetricsOption = None,
    by: ByOption = None,
    metadata: MetadataOption = None,
    mask_suffix: MaskSuffixOption = "",
    foreground: ForegroundOption = None,
    ignore: IgnoreOption = None,
    image_column: ImageColumnOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Score models on datasets, without writing maps."""
    from saliency_core.io import urls
    from saliency_core.reports.evaluation_tables import as_text
    from saliency_flows.console import say
    from saliency_flows.test import test

    summary = run_stage(
        test,
        datasets,
        out,
        models=models or ["default"],
        metrics=chosen_metrics(metrics),
        mask_suffix=mask_suffix,
        foreground=foreground,
        ignore=ignore,
        by=by,
        metadata=metadata,
        image_column=image_column,
        workers=workers,
        cluster=cluster,
        device=device,
    )
    print(as_text(summary.comparison))
    for each in summary.evaluations:
        if by:
            print(f"\n{each.method} on {each.dataset}\n{each.describe_groups()}")
        for note in each.notes():
            say(f"{each.method} on {each.dataset}: {note}")
    say(f"Report: {urls.display(urls.join(out, 'report.html'))}")
    exit_if_failed(summary.failures, len(summary.failures))
