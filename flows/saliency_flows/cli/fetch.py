"""`saliency fetch`."""

from typing import Annotated

import typer


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A shipped or trained model, or a recipe.")
    ],
    to: Annotated[str, typer.Option(metavar="DIR", help="The folder for the weights.")],
) -> None:
    """Copy a backbone's weights and its graphs to a folder, for machines with no internet."""
    from saliency_core.features.graphs import backbone_orders, fetch_graphs
    from saliency_core.features.refiner_graph import refiner_order
    from saliency_core.features.weights import WEIGHTS_VARIABLE, fetch_weights, pinned
    from saliency_core.io import urls
    from saliency_core.models.harf import Harf
    from saliency_core.models.loading import load_model
    from saliency_core.models.shipped import SHIPPED
    from saliency_core.recipes.recipe import built_in_recipes, load_recipe
    from saliency_flows.console import say

    if model not in SHIPPED and (model in built_in_recipes() or model.lower().endswith(".toml")):
        recipe = load_recipe(model)
        backbone, orders = recipe.backbone, backbone_orders(recipe.backbone, recipe.look_backbone)
    elif isinstance(loaded := load_model(model), Harf):
        backbone, orders = loaded.recipe.backbone, loaded.graph_orders()
    else:
        backbone, orders = None, []
    if backbone:
        say(f"Wrote {urls.display(fetch_weights(pinned(backbone), to))}.")
    else:
        say(f"{model} needs no weights.")
    fetch_graphs([*orders, refiner_order()], to)
    say("Wrote the graphs for the CPU, with that of the cut-outs' edges.")
    say(f"Where they are needed, set {WEIGHTS_VARIABLE} to {urls.display(to)}.")
