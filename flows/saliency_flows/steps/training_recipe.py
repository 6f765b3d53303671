"""The recipe that a training follows, and the model that it may start from."""

from saliency_core.errors import UsageError
from saliency_core.features.weights import pinned
from saliency_core.io import urls
from saliency_core.models.harf import Harf
from saliency_core.models.loading import load_model
from saliency_core.models.shipped import SHIPPED
from saliency_core.recipes.recipe import AdaptationSettings, LookSettings, Recipe, load_recipe

_FIXED_BY_WEIGHTS = ("regions", "appearance", "backbone", "hierarchy", "token_score")
_LEAST_DETAIL = 0.6


def starting_model(model: urls.Location) -> Harf:
    start = load_model(model, "cpu")
    if not isinstance(start, Harf):
        raise UsageError(f"{urls.display(model)} cannot be adapted, since `train` did not make it.")
    return start


def recipe_for(recipe: Recipe | urls.Location, start: Harf | None) -> Recipe:
    """With a starting model, a file lists what differs from that model's recipe."""
    if start is None:
        return load_recipe(recipe)
    own = _for_adapting(start)
    recipe = own if recipe == "default" else load_recipe(recipe, own)
    resized = own.changed(backbone={"size": recipe.backbone.size})
    for table in _FIXED_BY_WEIGHTS:
        if getattr(recipe, table) != getattr(resized, table):
            raise UsageError(
                f"The recipe's [{table}] differs from that of {start.id}, and adapting cannot "
                "change it. Leave the table out, or train from nothing."
            )
    return recipe


def as_saved(recipe: Recipe) -> Recipe:
    """With its backbone pinned, and a name under which it cannot pass for a shipped model."""
    first, dash, rest = recipe.name.partition("-")
    name = f"custom{dash}{rest}"[:100] if first in SHIPPED else recipe.name
    return recipe.model_copy(update={"name": name, "backbone": pinned(recipe.backbone)})


def _for_adapting(start: Harf) -> Recipe:
    recipe = start.recipe.changed(
        name="adapted", training={"max_photos": None}, adaptation=AdaptationSettings()
    )
    if not start.head_arrays or "from" in start.trained_on:
        return recipe
    # What is left to learn lies mostly at the outline. The head places it best in tiles of at
    # least the size that it trains on, and where the leaves do not outvote it.
    pixels = max(recipe.looks.pixels, LookSettings().pixels)
    looks = {"tiles": True, "scale": max(recipe.looks.scale, 1), "pixels": pixels}
    detail = max(recipe.refinement.detail, _LEAST_DETAIL)
    return recipe.changed(looks=looks, refinement={"detail": detail})
