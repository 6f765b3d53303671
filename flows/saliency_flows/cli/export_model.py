"""`saliency export-model`."""

from typing import Annotated

import typer


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="fast, default, large, or a trained model.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE.onnx", help="The file to write.")],
) -> None:
    """Write a model as one ONNX file, from a photo of any size to its map."""
    from saliency_core.errors import UsageError
    from saliency_core.features.graphs import missing
    from saliency_core.io import files, urls
    from saliency_core.models.exporting import check_exportable, check_replaceable, export_model
    from saliency_core.models.loading import load_model
    from saliency_flows.console import say

    if not urls.basename(out).lower().endswith(".onnx") or files.is_dir(out):
        raise UsageError("--out must name a file that ends in .onnx.")
    check_replaceable(out)
    loaded = check_exportable(load_model(model, "cpu"))
    if missing(loaded.graph_orders()):
        say("Converting the network, which takes some seconds and happens once.")
    files.write_bytes(out, graph := export_model(loaded))
    say(
        f"Wrote {urls.display(out)} ({len(graph) / 1e6:.0f} MB). It takes `photo`, uint8 RGB of "
        "height × width × 3, and gives `map`, float32 of height × width in 0-1."
    )
