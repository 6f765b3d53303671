"""A model's folder: `model.json`, and arrays in one safetensors file. Neither can hold code."""

import hashlib
import json
from typing import Any

from pydantic import Field, field_serializer
from safetensors.numpy import load, save

from saliency_core.errors import MissingFile, UsageError
from saliency_core.io import files, urls
from saliency_core.io.settings import Settings, validate
from saliency_core.models.extraction import FEATURES_VERSION
from saliency_core.models.forest import Forest
from saliency_core.models.harf import Harf
from saliency_core.recipes.recipe import Recipe

FORMAT_VERSION = 1
_MANIFEST = "model.json"


class _Manifest(Settings):
    format_version: int
    features_version: int = 1
    """The first release did not write it."""
    id: str
    weights_sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    recipe: Recipe
    columns: list[str]
    trained_on: dict[str, Any]

    @field_serializer("recipe")
    def _as_stored(self, recipe: Recipe) -> dict[str, Any]:
        return recipe.stored()


def check_destination(folder: urls.Location) -> None:
    """Refuse a place where saving would replace anything but an earlier model."""
    if files.exists(folder) and not files.is_dir(folder):
        raise UsageError(f"{urls.display(folder)} is a file, and a model is a folder.")
    if files.exists(urls.join(folder, _MANIFEST)):
        _read_manifest(folder)


def save_model(model: Harf, folder: urls.Location) -> None:
    """The manifest is written last, so an earlier model stays whole until this one is."""
    check_destination(folder)
    manifest_url = urls.join(folder, _MANIFEST)
    earlier = _weights_url(folder, _read_manifest(folder)) if files.exists(manifest_url) else None
    weights = save(model.arrays())
    manifest = _Manifest(
        format_version=FORMAT_VERSION,
        features_version=FEATURES_VERSION,
        id=model.id,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        recipe=model.recipe,
        columns=model.columns,
        trained_on=model.trained_on,
    )
    files.write_bytes(_weights_url(folder, manifest), weights)
    files.write_bytes(manifest_url, manifest.model_dump_json(indent=2).encode() + b"\n")
    if earlier not in (None, _weights_url(folder, manifest)):
        files.remove(str(earlier))


def read_model(folder: urls.Location, device: str) -> Harf:
    manifest = _read_manifest(folder)
    if manifest.features_version != FEATURES_VERSION:
        newer = manifest.features_version > FEATURES_VERSION
        raise UsageError(
            f"The model in {urls.display(folder)} was trained on features of version "
            f"{manifest.features_version}, and this release computes version {FEATURES_VERSION}: "
            f"{'upgrade saliency-flows' if newer else 'use the release that trained it'}, "
            "or train it again."
        )
    damaged = f"The model in {urls.display(folder)} is damaged"
    try:
        weights = files.read_bytes(_weights_url(folder, manifest))
    except MissingFile as error:
        raise UsageError(f"{damaged}: its weights are missing.") from error
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise UsageError(f"{damaged}: its weights do not match their checksum.")
    parts: dict[str, dict] = {"forest": {}, "head": {}}
    for name, array in load(weights).items():
        part, _, key = name.partition("/")
        parts[part][key] = array
    forest, recipe = Forest(**parts["forest"]), manifest.recipe
    model = Harf(recipe, manifest.columns, forest, parts["head"], manifest.trained_on, device)
    width = len(model.columns) * (1 + recipe.hierarchy.kind * recipe.hierarchy.beta)
    if model.id != manifest.id or not forest.fits(width):
        raise UsageError(f"{damaged}: {_MANIFEST} does not describe its weights.")
    return model


def read_versioned(url: urls.Location) -> dict[str, Any]:
    """A JSON object of ours, in a format that this release knows."""
    try:
        found = json.loads(files.read_bytes(url))
        version = int(found["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{urls.display(url)} is not a saliency-flows model.") from error
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{urls.display(url)} is in the newer format {version}: upgrade saliency-flows."
        )
    return found


def _read_manifest(folder: urls.Location) -> _Manifest:
    url = urls.join(folder, _MANIFEST)
    if not files.exists(url):
        raise UsageError(f"{urls.display(folder)} is not a model: it has no {_MANIFEST}.")
    return validate(read_versioned(url), _Manifest, urls.display(url))


def _weights_url(folder: urls.Location, manifest: _Manifest) -> str:
    return urls.join(folder, f"weights-{manifest.weights_sha256[:12]}.safetensors")
