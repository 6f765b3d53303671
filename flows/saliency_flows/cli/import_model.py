"""`saliency import-model`."""

from typing import Annotated, Any, Literal

import typer

from saliency_core.errors import UsageError


def _colour(text: str) -> Any:
    return typer.Option(metavar="R,G,B", help=f"{text}, for pixels that run from 0 to 1.")


def command(
    file: Annotated[str, typer.Argument(metavar="FILE.onnx", help="The network.")],
    out: Annotated[str, typer.Option(metavar="MODEL", help="The folder or URL for the model.")],
    like: Annotated[
        Literal["u2net", "isnet", "birefnet", "rmbg"] | None,
        typer.Option(help="Prepare photos as this family does. rmbg is RMBG-1.4."),
    ] = None,
    mean: Annotated[str | None, _colour("Without --like: what to subtract")] = None,
    std: Annotated[str | None, _colour("What to divide by then")] = None,
    logits: Annotated[
        bool, typer.Option("--logits", help="The output still needs a sigmoid.")
    ] = False,
    size: Annotated[
        int | None, typer.Option(metavar="N", help="The side of its input, if that is free.")
    ] = None,
) -> None:
    """Make a model of an ONNX file, such as U²-Net, IS-Net, BiRefNet or RMBG."""
    from saliency_core.io import urls
    from saliency_core.models.importing import import_model
    from saliency_flows.console import say

    made = import_model(
        file, out, like=like, mean=_numbers(mean), std=_numbers(std), logits=logits, size=size
    )
    settings = made.preprocessing
    say(
        f"Imported {made.id} into {urls.display(out)}. It takes {settings.size[0]}×"
        f"{settings.size[1]} pixels, and its map is the output {settings.output}"
        f"{', after a sigmoid' * settings.logits}.\n"
        f"A photo took {made.seconds:.2f} s on one core, and a worker needs {made.megabytes:,} MB."
    )


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(word) for word in text.split(",")]
    except ValueError:
        raise UsageError(f"{text} is not three numbers with commas, such as 0.5,0.5,0.5.") from None
