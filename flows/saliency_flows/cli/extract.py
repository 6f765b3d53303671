"""`saliency extract`."""

from typing import Annotated

import typer

from saliency_flows.cli.options import (
    ClusterOption,
    Device,
    DeviceOption,
    ImageColumnOption,
    MaskSuffixOption,
    WorkersOption,
    exit_if_failed,
    run_stage,
)


def command(
    store: Annotated[str, typer.Option(metavar="DIR", help="The folder or URL for the features.")],
    dataset: Annotated[
        str | None,
        typer.Argument(
            metavar="DATASET", help="A folder with images/ and masks/, tars, Parquet or COCO JSON."
        ),
    ] = None,
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="Which features to extract.")
    ] = "default",
    images: Annotated[
        str | None, typer.Option(metavar="DIR", help="The photos, in place of DATASET.")
    ] = None,
    masks: Annotated[
        str | None, typer.Option(metavar="DIR", help="The masks that go with --images.")
    ] = None,
    mask_suffix: MaskSuffixOption = "",
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Delete this recipe's shards that hold none of the photos."),
    ] = False,
    image_column: ImageColumnOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Store the region features of a dataset's photos, for `train` to use again and again."""
    from saliency_core.recipes.recipe import load_recipe
    from saliency_flows.console import say
    from saliency_flows.extract import dataset_photos, extract

    settings = load_recipe(recipe)
    photos, token_photos = dataset_photos(
        dataset, images, masks, mask_suffix, settings, image_column
    )
    summary = run_stage(
        extract,
        photos,
        store,
        recipe=settings,
        token_photos=token_photos,
        prune=prune,
        workers=workers,
        cluster=cluster,
        device=device,
    )
    say(summary.describe())
    exit_if_failed(summary.failures, summary.failed)
