"""`saliency export-labels`."""

from typing import Annotated, Literal

import typer

from saliency_flows.cli.options import ClusterOption, WorkersOption, exit_if_failed, run_stage


def command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder that predict wrote.")],
    format: Annotated[Literal["coco", "yolo"], typer.Option(help="The labels' format.")],
    out: Annotated[
        str,
        typer.Option(
            metavar="PATH", help="A new folder for labels and photos, or FILE.json for COCO alone."
        ),
    ],
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Export only the rows that match.")
    ] = None,
    name: Annotated[
        str, typer.Option(metavar="CLASS", help="What to call the objects.")
    ] = "object",
    root: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the corpus lies, if it has moved.")
    ] = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Write the objects that predict found as COCO JSON or as a YOLO dataset."""
    from saliency_flows.console import say
    from saliency_flows.export_labels import export_labels

    summary = run_stage(
        export_labels,
        folder,
        out,
        format=format,
        where=where,
        name=name,
        root=root,
        workers=workers,
        cluster=cluster,
    )
    say(summary.describe())
    exit_if_failed(summary.failures, summary.failed)
