"""`saliency evaluate`"""

from typing import Annotated

import typer

from saliency_flows.cli.options import (
    ClusterOption,
    ForegroundOption,
    IgnoreOption,
    ImageColumnOption,
    MaskSuffixOption,
    WorkersOption,
    exit_if_failed,
)

ByOption = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="Give figures for each value of a samples' field, a --metadata column, or folder.",
    ),
]
MetadataOption = Annotated[
    str | None,
    typer.Option(metavar="TABLE", help="CSV, JSON Lines or Parquet, with a row for each photo."),
]


def command(
    maps: Annotated[
        str, typer.Argument(metavar="MAPS", help="A folder of maps, or the output of predict.")
    ],
    masks: Annotated[
        list[str],
        typer.Argument(
            metavar="MASKS...",
            help="A folder of masks, or a dataset. For several, MAPS holds a folder for each.",
        ),
    ],
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where to write figures, scores, curves and the report."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    images: Annotated[
        str | None, typer.Option(metavar="DIR", help="The photos, to show, if MASKS is no dataset.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, named after the maps' folder.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, named after the masks' folder.")
    ] = None,
    map_suffix: Annotated[str, typer.Option(help="What maps add to a name, such as _sal.")] = "",
    mask_suffix: MaskSuffixOption = "",
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Leave out, and count, masks with no map.")
    ] = False,
    by: ByOption = None,
    metadata: MetadataOption = None,
    foreground: ForegroundOption = None,
    ignore: IgnoreOption = None,
    image_column: ImageColumnOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Score any method's saliency maps against ground-truth masks."""
    from saliency_core.errors import UsageError
    from saliency_core.inputs.pairs import distinct_names
    from saliency_core.io import urls
    from saliency_flows.cluster.handle import Cluster
    from saliency_flows.console import say
    from saliency_flows.evaluate import evaluate

    runs = [(maps, masks[0], out, dataset)]
    if masks[1:]:
        if dataset or images or as_json:
            raise UsageError("--dataset, --images and --json are for one dataset at a time.")
        named = zip(distinct_names(masks), masks, strict=True)
        runs = [(urls.join(maps, x), each, out and urls.join(out, x), x) for x, each in named]
    failures = []
    with Cluster(cluster, workers=workers) as handle:
        for *places, name in runs:
            summary = evaluate(
                *places,
                method=method,
                dataset=name,
                images=images,
                map_suffix=map_suffix,
                mask_suffix=mask_suffix,
                allow_missing=allow_missing,
                foreground=foreground,
                ignore=ignore,
                by=by,
                metadata=metadata,
                image_column=image_column,
                cluster=handle,
            )
            evaluation = summary.evaluation
            print(evaluation.to_json() if as_json else evaluation.describe())
            for note in evaluation.notes():
                say(note)
            if folder := places[2]:
                say(f"Report: {urls.display(urls.join(folder, 'report.html'))}")
            failures += summary.failures
    exit_if_failed(failures, len(failures))
