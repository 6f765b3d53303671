"""`saliency status`."""

import json
from typing import Annotated

import typer


def command(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="The --out of predict, or the --store of extract.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show how many photos are done, failed and left, during a run too."""
    from saliency_flows.status import status

    found = status(folder)
    print(json.dumps(vars(found)) if as_json else found.describe())
