"""How each step of HARF is done."""

import tomllib
from importlib.resources import files as package_files
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.io.settings import Settings, read_toml, validate

CELL = 14
"""Input pixels to a token's side. Other backbones' layers are resampled to the same grid."""
_SMALLEST_SIZE, _LARGEST_SIZE = 56, 1036
_BUILT_IN = package_files("saliency_core.recipes")
_PLAIN_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
_FIRST_DEFAULT: dict[str, Any] = {
    "token_score": {"width": 96, "fine_width": 8, "max_steps": None},
    "refinement": {"detail": 0.3, "caution": 1},
    "looks": {"second_below": 0, "tiles": False, "scale": 1, "pixels": 500_000},
}
"""Where the `default.toml` of release 0.1.0 differed."""


class RegionSettings(Settings):
    contours: Literal["colour", "gpb", "ucm2"]
    pixels: int = Field(ge=1024, le=1_000_000)
    leaves: int = Field(ge=2, le=2000)


class AppearanceSettings(Settings):
    histogram_bins: int = Field(ge=2, le=16)
    filter_bank: bool


class BackboneSettings(Settings):
    name: str = Field(pattern=_PLAIN_NAME)
    revision: str | None = Field(None, pattern=r"^[0-9a-f]{40}$")
    file: str | None = None
    size: int = Field(ge=_SMALLEST_SIZE, le=_LARGEST_SIZE)
    pooling: Literal["tokens", "crops"]
    layers: tuple[int, ...] | None = Field(None, min_length=1)


class TokenScoreSettings(Settings):
    enabled: bool
    width: int = Field(ge=8, le=1024, multiple_of=8)
    depth: int = Field(ge=0, le=12)
    epochs: int = Field(ge=0)
    min_steps: int = Field(ge=1)
    folds: int = Field(ge=2, le=10)
    fine_width: int = Field(default=8, ge=4, le=64)
    max_steps: int | None = Field(default=None, ge=1)


class LookSettings(Settings):
    """Further passes of the backbone and the token head. They need no training of their own."""

    second_below: float = Field(default=0, ge=0, le=1)
    second_weight: float = Field(default=0.6, gt=0, le=1)
    tiles: bool = False
    scale: float = Field(default=1, ge=0.5, le=2)
    pixels: int = Field(default=500_000, ge=1024, le=16_000_000)


class HierarchySettings(Settings):
    kind: Literal[1, 2]
    beta: int = Field(ge=0, le=64)
    leave_out: tuple[str, ...]


class RegressorSettings(Settings):
    loss: Literal["cross-entropy", "exponential"]
    trees: int = Field(ge=1)
    tree_leaves: int = Field(ge=2, le=4096)
    learning_rate: float = Field(gt=0, le=1)
    feature_share: float = Field(gt=0, le=1)
    patience: int = Field(ge=1)


class TrainingSettings(Settings):
    max_photos: int | None = Field(None, ge=10)
    max_rows: int = Field(ge=1000)
    validation_share: float = Field(gt=0, le=0.5)
    extra_views: bool
    seed: int = Field(ge=0, lt=2**31)


class AdaptationSettings(Settings):
    """How `train --from` moves a model."""

    epochs: int = Field(default=2, ge=0)
    min_steps: int = Field(default=100, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    share: float | None = Field(default=None, gt=0, le=1)
    """How much of the way to the new weights it goes. None leaves that to held-out photos."""


class RefinementSettings(Settings):
    guided: bool
    detail: float = Field(ge=0, le=1)
    sharpness: float = Field(gt=0, le=100)
    caution: float = Field(default=1, gt=0, le=10)
    confidence_from: Literal["looks", "leaves"] = "looks"
    """What the head is checked against: its own second look, or the tree's leaves."""
    matte: bool = False


class Recipe(Settings):
    """A setting that is added later needs a default here: what was done before it existed.

    Stored recipes lack the setting, so that default never changes. `default.toml` may differ.
    """

    name: str = Field(pattern=_PLAIN_NAME)
    regions: RegionSettings
    appearance: AppearanceSettings
    backbone: BackboneSettings
    token_score: TokenScoreSettings
    hierarchy: HierarchySettings
    regressor: RegressorSettings
    training: TrainingSettings
    refinement: RefinementSettings
    adaptation: AdaptationSettings = AdaptationSettings()
    looks: LookSettings = LookSettings()

    @model_validator(mode="after")
    def _steps_fit_together(self) -> Self:
        if self.backbone.pooling == "crops" and self.token_score.enabled:
            raise ValueError('token_score needs backbone.pooling = "tokens"')
        if self.backbone.pooling == "crops" and self.backbone.layers:
            raise ValueError("with crops, choose layers through hierarchy.leave_out")
        if self.regions.contours == "ucm2" and self.training.extra_views:
            raise ValueError("extra views have no ucm2 files, so set training.extra_views = false")
        return self

    @property
    def look_backbone(self) -> BackboneSettings:
        size = self.backbone.size
        if self.looks.scale != 1:
            size = round(size * self.looks.scale / CELL) * CELL
            size = min(max(_SMALLEST_SIZE, size), _LARGEST_SIZE)
        return self.backbone.model_copy(update={"size": size})

    def identity(self) -> dict[str, Any]:
        """The settings as they are hashed.

        In format 1, a recipe that named no `max_photos` had 3,000. It keeps that identity.
        """
        settings = self.stored()
        return settings | {"training": {"max_photos": 3000} | settings["training"]}

    def stored(self) -> dict[str, Any]:
        """The settings, without those at their defaults.

        So a setting that is added later changes no id, digest or fingerprint until it is used.
        """
        settings = self.model_dump(mode="json", exclude_defaults=True)
        # Format 1 hashed these keys in this order, with or without a value.
        first = dict.fromkeys(("name", "revision", "file", "size", "pooling", "layers"))
        return settings | {"backbone": first | settings["backbone"]}

    def changed(self, **changes: Any) -> "Recipe":
        """A copy with other settings, such as `changed(hierarchy={"beta": 4})`."""
        return validate(_merged(self.model_dump(), changes), Recipe, "The recipe")


def built_in_recipes() -> list[str]:
    names = (entry.name for entry in _BUILT_IN.iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def load_recipe(
    recipe: Recipe | str | PathLike[str] = "default",
    over: Recipe | None = None,
    *,
    as_first_released: bool = False,
) -> Recipe:
    """A built-in recipe, or a TOML file of differences from its `base`, by default `default`.

    `over` takes the place of any base. A recipe that is loaded already is returned as it is.
    `as_first_released` gives what the same name or file meant in release 0.1.0.
    """
    if isinstance(recipe, Recipe):
        return recipe
    if recipe in built_in_recipes():
        return validate(_built_in(str(recipe), as_first_released), Recipe, str(recipe))
    if not files.exists(recipe):
        raise UsageError(
            f"The recipe {urls.display(recipe)} is neither a file nor one of "
            f"{', '.join(built_in_recipes())}."
        )
    table = read_toml(recipe)
    base = table.pop("base", "default")
    if base not in built_in_recipes():
        raise UsageError(
            f"{urls.display(recipe)}: base must be one of {', '.join(built_in_recipes())}."
        )
    backbone = table.get("backbone")
    if isinstance(backbone, dict) and isinstance(backbone.get("file"), str):
        backbone["file"] = str(Path(recipe).absolute().parent / Path(backbone["file"]).expanduser())
    if over:
        return validate(_merged(over.model_dump(), table), Recipe, urls.display(recipe))
    # A changed recipe must never pass for its base in a table of results.
    changes = {"name": "custom"} | table
    return validate(
        _merged(_built_in(base, as_first_released), changes), Recipe, urls.display(recipe)
    )


def _built_in(name: str, as_first_released: bool) -> dict[str, Any]:
    table = tomllib.loads((_BUILT_IN / f"{name}.toml").read_text(encoding="utf-8"))
    if "base" in table:
        return _merged(_built_in(table.pop("base"), as_first_released), table)
    return _merged(table, _FIRST_DEFAULT) if as_first_released else table


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: base[key] | value
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }
