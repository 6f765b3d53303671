"""`saliency fetch`."""

from typing import Annotated

import typer


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="default, a trained model, or a recipe.")
    ],
    to: Annotated[str, typer.Option(metavar="DIR", help="The folder for the weights.")],
) -> None:
    """Copy a backbone's weights to a folder, for machines with no internet."""
    from saliency_core.features.weights import WEIGHTS_VARIABLE, fetch_weights, pinned
    from saliency_core.io import urls
    from saliency_core.models.harf import Harf
    from saliency_core.models.loading import load_model
    from saliency_core.recipes.recipe import built_in_recipes, load_recipe
    from saliency_flows.console import say

    if model in built_in_recipes() or model.lower().endswith(".toml"):
        backbone = load_recipe(model).backbone
    elif isinstance(loaded := load_model(model), Harf):
        backbone = loaded.recipe.backbone
    else:
        say(f"{model} needs no weights.")
        return
    target = fetch_weights(pinned(backbone), to)
    say(f"Wrote {urls.display(target)}.")
    say(f"Where they are needed, set {WEIGHTS_VARIABLE} to {urls.display(to)}.")
