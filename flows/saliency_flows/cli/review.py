"""`saliency review`."""

from typing import Annotated

import typer

from saliency_flows.cli.options import exit_if_failed


def command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder that predict wrote.")],
    out: Annotated[
        str, typer.Option(metavar="DATASET", help="The folder that gets images/ and masks/.")
    ],
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many photos to add.")] = 50,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Choose only among the rows that match.")
    ] = None,
    root: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the corpus lies, if it has moved.")
    ] = None,
) -> None:
    """Copy the most doubtful photos and their masks into a dataset, to be corrected."""
    from saliency_core.io import urls
    from saliency_flows.console import say
    from saliency_flows.review import review

    done = review(folder, out, count=count, where=where, root=root)
    text = f"Copied {len(done.copied):,} photo(s) with their masks to {urls.display(out)}"
    if sure := [row["confidence"] for row in done.copied if row["confidence"] is not None]:
        text += f", with confidences from {min(sure):.2f} to {max(sure):.2f}"
    say(f"{text}." + (f" The {done.earlier:,} there before are untouched." if done.earlier else ""))
    if done.copied:
        say("Paint the subject white and the rest black, then give predict --corrections.")
    exit_if_failed(done.failures, len(done.failures))
