"""`saliency train`."""

from typing import Annotated

import typer

from saliency_flows.cli.options import (
    ClusterOption,
    Device,
    DeviceOption,
    ForegroundOption,
    IgnoreOption,
    ImageColumnOption,
    MaskSuffixOption,
    UnusualMasksOption,
    WorkersOption,
    exit_if_failed,
    run_stage,
)


def command(
    out: Annotated[str, typer.Option(metavar="MODEL", help="The folder or URL for the model.")],
    datasets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DATASET...",
            help="Folders with images/ and masks/, tars, Parquet or COCO JSON.",
        ),
    ] = None,
    from_model: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Adapt this model, such as default."),
    ] = None,
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE", help="How to train.")] = "default",
    store: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep features here, to use them again.")
    ] = None,
    val: Annotated[
        list[str] | None,
        typer.Option(metavar="DATASET", help="Validate on these, not on a share of DATASET."),
    ] = None,
    images: Annotated[
        str | None, typer.Option(metavar="DIR", help="The photos, in place of DATASET.")
    ] = None,
    masks: Annotated[
        str | None, typer.Option(metavar="DIR", help="The masks that go with --images.")
    ] = None,
    mask_suffix: MaskSuffixOption = "",
    image_column: ImageColumnOption = None,
    compare: Annotated[
        bool, typer.Option(help="Score the starting or the shipped model on the same photos too.")
    ] = True,
    foreground: ForegroundOption = None,
    ignore: IgnoreOption = None,
    unusual_masks: UnusualMasksOption = False,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Train a model on photos with masks, or adapt one to them."""
    from saliency_core.inputs.pairs import find_pairs
    from saliency_flows.console import say
    from saliency_flows.train import train

    summary = run_stage(
        train,
        find_pairs(
            datasets, images=images, masks=masks, mask_suffix=mask_suffix, image_column=image_column
        ),
        out,
        from_model=from_model,
        recipe=recipe,
        store=store,
        validation=find_pairs(val, mask_suffix=mask_suffix, image_column=image_column)
        if val
        else None,
        compare=compare,
        foreground=foreground,
        ignore=ignore,
        unusual_masks=unusual_masks,
        workers=workers,
        cluster=cluster,
        device=device,
    )
    say(summary.describe())
    exit_if_failed(summary.failures, len(summary.failures))
