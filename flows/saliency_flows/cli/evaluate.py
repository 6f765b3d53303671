"""`saliency evaluate`"""

from typing import Annotated

import typer

from saliency_flows.cli.options import (
    ClusterOption,
    ForegroundOption,
    IgnoreOption,
    WorkersOption,
    exit_if_failed,
    run_stage,
)


def command(
    maps: Annotated[
        str, typer.Argument(metavar="MAPS", help="A folder of maps, or the output of predict.")
    ],
    masks: Annotated[str, typer.Argument(metavar="MASKS", help="A folder of masks, or a dataset.")],
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where to write figures, scores, curves and the report."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    images: Annotated[
        str | None, typer.Option(metavar="DIR", help="The photos, to show in the report.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, named after the maps' folder.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, named after the masks' folder.")
    ] = None,
    map_suffix: Annotated[str, typer.Option(help="What maps add to a name, such as _sal.")] = "",
    mask_suffix: Annotated[str, typer.Option(help="What masks add to a name, such as _gt.")] = "",
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Leave out, and count, masks with no map.")
    ] = False,
    foreground: ForegroundOption = None,
    ignore: IgnoreOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Score any method's saliency maps against ground-truth masks."""
    from saliency_core.io import urls
    from saliency_flows.console import say
    from saliency_flows.evaluate import evaluate

    summary = run_stage(
        evaluate,
        maps,
        masks,
        out,
        method=method,
        dataset=dataset,
        images=images,
        map_suffix=map_suffix,
        mask_suffix=mask_suffix,
        allow_missing=allow_missing,
        foreground=foreground,
        ignore=ignore,
        workers=workers,
        cluster=cluster,
    )
    evaluation = summary.evaluation
    print(evaluation.to_json() if as_json else evaluation.describe())
    for note in evaluation.notes():
        say(note)
    if out is not None:
        say(f"Report: {urls.display(urls.join(out, 'report.html'))}")
    exit_if_failed(summary.failures, len(summary.failures))
