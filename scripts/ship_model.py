"""Put a trained model into the package, under the name of the built-in recipe that made it.

    python scripts/ship_model.py MODEL NAME

`train` never gives a model a shipped one's name. The model takes the recipe's `[looks]` and
`[refinement]` as they are now, since training depends on neither.
"""

import sys
from dataclasses import replace

from saliency_core.features.weights import pinned
from saliency_core.models.shipped import folder_of
from saliency_core.models.storage import read_model, save_model
from saliency_core.recipes.recipe import load_recipe


def main(folder, name):
    model, recipe = read_model(folder, "cpu"), load_recipe(name)
    recipe = recipe.model_copy(update={"backbone": pinned(recipe.backbone)})
    free = {key: getattr(recipe, key) for key in ("name", "looks", "refinement")}
    if model.recipe.model_copy(update=free) != recipe:
        sys.exit(f"{folder} was not trained by the recipe {name}.")
    shipped = replace(model, recipe=recipe)
    save_model(shipped, folder_of(name))
    print(shipped.id)


if __name__ == "__main__":
    main(*sys.argv[1:])
