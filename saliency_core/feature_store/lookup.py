"""Finding one photo in a store, which needs no cluster, takes no lease and writes nothing."""

import pyarrow as pa

from saliency_core.errors import UsageError
from saliency_core.feature_store.catalogue import best_shards
from saliency_core.feature_store.journal import read_entries
from saliency_core.feature_store.regions import TABLE_KEYS, regions_table
from saliency_core.feature_store.shards import ShardReader
from saliency_core.inputs.content import read_companion
from saliency_core.io import files, listing, urls
from saliency_core.io.digests import digest_of
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import Recipe, load_recipe


def read_regions(
    store: urls.Location, photo: urls.Location | bytes, recipe: Recipe | urls.Location | None = None
) -> pa.Table:
    """The regions of a photo, given as its file or that file's bytes, with their features.

    `recipe` is needed where the store holds the photo for several, or it has a file of contours.
    """
    folders = listing.list_dir(urls.join(urls.absolute(store), "features"))
    if not folders:
        raise UsageError(f"{urls.display(store)} is not a feature store.")
    data = photo if isinstance(photo, bytes) else files.read_bytes(photo)
    name = "This photo" if isinstance(photo, bytes) else urls.display(photo)
    if recipe is not None:
        recipe = load_recipe(recipe)
        extractors = [Extractor(recipe, device) for device in ("cpu", "cuda")]
        folders = [found for each in extractors for found in folders if found.name == each.digest]
        if (companion := extractors[0].companion) and not isinstance(photo, bytes):
            data += read_companion(companion(urls.absolute(photo)))
    digest, shards = digest_of(data), []
    for found in folders:
        entries = read_entries(urls.join(found.url, "markers")).entries
        if shard := best_shards(urls.join(found.url, "shards"), entries).get(digest):
            shards.append(shard)
    if not shards:
        raise UsageError(f"{name} has no such features in {urls.display(store)}: extract it first.")
    if len(shards) > 1 and recipe is None:
        raise UsageError(f"{name} has features of several recipes in the store: name one.")
    return regions_table(ShardReader(shards[0].url, shards[0].digest).read(digest, TABLE_KEYS))
