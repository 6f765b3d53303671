"""`saliency predict`."""

from typing import Annotated, Any, Literal

import typer

from saliency_flows.cli.options import (
    ClusterOption,
    Device,
    DeviceOption,
    ImageColumnOption,
    WorkersOption,
    exit_if_failed,
    run_stage,
)

_WRITING = "What to write"


def _picture(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=_WRITING)


def _rerun(*names: str, text: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Running again")


def command(
    images: Annotated[
        str,
        typer.Argument(
            metavar="IMAGES",
            help="A photo, a folder, a glob, a list, tars or Parquet files; or its URL.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder or URL to write to.")],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|PATH",
            help="fast, default, large, hs, or a trained model. By default, the one DIR last used.",
        ),
    ] = None,
    save: Annotated[
        list[str] | None,
        _picture(
            "KINDS", "Any of map, mask, cutout and crop, with commas; or none. By default, map."
        ),
    ] = None,
    format: Annotated[
        str | None, _picture("png|jpg|webp", "By default crops are JPEG, and the rest PNG.")
    ] = None,
    max_size: Annotated[
        int | None, _picture("PIXELS", "Shrink pictures to this longer side.")
    ] = None,
    background: Annotated[
        str | None, _picture("COLOUR", "Put cut-outs on a colour, such as white or '#e0e0e0'.")
    ] = None,
    aspect: Annotated[
        list[str] | None,
        _picture(
            "W:H",
            "The shapes of crops and trimmed cut-outs, with commas. Crops are 1:1 by default.",
        ),
    ] = None,
    nearest_aspect: Annotated[
        bool,
        typer.Option(
            "--nearest-aspect",
            help="Of those shapes, only the one nearest to the photo's.",
            rich_help_panel=_WRITING,
        ),
    ] = False,
    size: Annotated[
        int | None,
        _picture("N", "Give crops and trimmed cut-outs one size a shape, of about N² pixels."),
    ] = None,
    trim: Annotated[
        float | None,
        _picture("MARGIN", "Trim cut-outs to the subject, with a margin such as 0.05."),
    ] = None,
    where: Annotated[
        str | None,
        _picture("SQL", "Write pictures only for rows that match, such as 'objects = 1'."),
    ] = None,
    min_share: Annotated[
        float, _picture("0-1", "Write no pictures where the subject covers less of the photo.")
    ] = 0,
    min_confidence: Annotated[
        float, _picture("0-1", "Write no pictures where the model is less sure.")
    ] = 0,
    corrections: Annotated[
        str | None,
        _picture(
            "DIR|FILE.json|none",
            "Masks or COCO JSON that take the model's place. Later runs use them too, until none.",
        ),
    ] = None,
    root: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER", help="Where a list's paths start. By default, in its own folder."
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Do only N photos, spread over the corpus."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what a run would do and cost, and write nothing.")
    ] = False,
    on_model_change: Annotated[
        Literal["refuse", "keep", "redo"],
        _rerun(text="What to do with results that another model left in DIR."),
    ] = "refuse",
    prune: Annotated[
        bool, _rerun("--prune", text="Delete the outputs of photos that have left the corpus.")
    ] = False,
    replace: Annotated[
        bool, _rerun("--replace", text="Let this corpus take the place of another one in DIR.")
    ] = False,
    image_column: ImageColumnOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Write saliency maps, masks, cut-outs or crops. A second run does only what is left."""
    from saliency_core.io import urls
    from saliency_core.rendering.options import output_options
    from saliency_flows.console import say
    from saliency_flows.predict import predict

    options = output_options(
        save=save,
        format=format,
        max_size=max_size,
        background=background,
        aspect=aspect,
        nearest_aspect=nearest_aspect,
        size=size,
        trim=trim,
        where=where,
        min_share=min_share,
        min_confidence=min_confidence,
    )
    summary = run_stage(
        predict,
        images,
        out,
        model=model,
        options=options,
        on_model_change=on_model_change,
        prune=prune,
        replace=replace,
        corrections=corrections,
        root=root,
        limit=limit,
        dry_run=dry_run,
        image_column=image_column,
        workers=workers,
        cluster=cluster,
        device=device,
    )
    say(summary.describe())
    if dry_run:
        return
    say(f"Report: {urls.display(urls.join(out, 'report.html'))}")
    exit_if_failed(summary.failures, summary.failed)
