"""`saliency reproduce`."""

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
    train: Annotated[str, typer.Option(metavar="DATASET", help="The pairs to train on.")],
    test: Annotated[list[str], typer.Option(metavar="DATASET...", help="The sets to report on.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder or URL to write to.")],
    # An option takes one value, so the datasets after the first arrive here.
    more_tests: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="The recipe that every row varies.")
    ] = "harf2-paper",
    photos: Annotated[
        int, typer.Option(min=10, metavar="N", help="How many pairs to train and validate on.")
    ] = 300,
    repeats: Annotated[
        int,
        typer.Option(
            min=2, metavar="N", help="How often to train again, for the claims' intervals."
        ),
    ] = 4,
    mask_suffix: MaskSuffixOption = "",
    foreground: ForegroundOption = None,
    ignore: IgnoreOption = None,
    unusual_masks: UnusualMasksOption = False,
    image_column: ImageColumnOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Run the experiments of the HARF and HS papers. A second run does only what is left."""
    from saliency_core.io import urls
    from saliency_flows.console import say
    from saliency_flows.reproduce import reproduce

    summary = run_stage(
        reproduce,
        train,
        [*test, *(more_tests or ())],
        out,
        recipe=recipe,
        photos=photos,
        repeats=repeats,
        mask_suffix=mask_suffix,
        foreground=foreground,
        ignore=ignore,
        unusual_masks=unusual_masks,
        image_column=image_column,
        workers=workers,
        cluster=cluster,
        device=device,
    )
    print(summary.describe(), end="")
    say(f"Tables and figures: {urls.display(out)}")
    exit_if_failed(summary.failures, len(summary.failures))
