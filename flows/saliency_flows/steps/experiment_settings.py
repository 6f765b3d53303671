"""The TOML file that describes an experiment."""

import os
import posixpath
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, StrictInt, create_model, field_validator, model_validator

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Companion
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_checks import check_masks
from saliency_core.inputs.pairs import Pairing, find_pairs, with_companions
from saliency_core.inputs.sources import find_corpus
from saliency_core.io import urls
from saliency_core.io.settings import Settings, load_toml, validate
from saliency_core.ledger.corrections import NONE
from saliency_core.models.extraction import segmenter_of
from saliency_core.models.loading import is_function, load_model, resolve_model
from saliency_core.models.shipped import SHIPPED
from saliency_core.recipes.recipe import Recipe, built_in_recipes, load_recipe
from saliency_core.rendering.options import OutputOptions
from saliency_flows.console import say
from saliency_flows.parameters import in_form
from saliency_flows.steps.promotion import CURRENT
from saliency_flows.steps.training_recipe import recipe_for, starting_model
from saliency_flows.tally import MAX_FAILED_SHARE

Place = Annotated[str, Field(min_length=1)]
MaskValues = StrictInt | str | list[StrictInt | str] | None

# With no defaults, so that a form sends only what was filled in.
_FORM: dict[str, Any] = {
    name: (field.annotation | None, None)  # type: ignore[operator]
    for name, field in OutputOptions.model_fields.items()
}
_OptionsForm = create_model("Options", **_FORM)
OptionChanges = Annotated[dict[str, Any] | None, in_form(_OptionsForm | None)]


class Dataset(Settings):
    """A dataset's folder, or its photos and masks apart. A plain string is the folder."""

    dataset: Place | None = None
    images: Place | None = None
    masks: Place | None = None
    mask_suffix: str = ""
    image_column: str | None = None
    foreground: MaskValues = None
    ignore: MaskValues = None
    unusual_masks: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_folder(cls, value: Any) -> Any:
        return {"dataset": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        given = tuple(place is not None for place in (self.dataset, self.images, self.masks))
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError("give either dataset, or both images and masks")
        return self


D = TypeVar("D", bound=Dataset)


class Train(Dataset):
    validation: Dataset | None = None
    recipe: Place = "default"
    from_model: Place | None = Field(None, alias="from")


class Predict(OutputOptions):
    images: Place
    prune: bool = False
    replace: bool = False
    corrections: Place | None = None
    root: Place | None = None
    image_column: str | None = None
    on_model_change: Literal["refuse", "keep", "redo"] | None = None

    @property
    def options(self) -> OutputOptions:
        return OutputOptions(**self.model_dump(include=set(OutputOptions.model_fields)))


class ExperimentSettings(Settings):
    out: Place
    model: Place | None = None
    train: Train | None = None
    test: dict[str, Dataset] = Field(default_factory=dict)
    predict: Predict | None = None
    max_failed_share: float = Field(MAX_FAILED_SHARE, ge=0, le=1)

    @field_validator("test")
    @classmethod
    def _names_are_folders(cls, tests: dict[str, Dataset]) -> dict[str, Dataset]:
        for name in tests:
            if not name.isprintable() or name[:1] in ("", ".") or {"/", "\\", ":"} & set(name):
                raise ValueError(f"{name!r} cannot be the name of a folder")
        return tests

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.train or self.test or self.predict):
            raise ValueError("an experiment needs a [train], [test] or [predict] table")
        if self.train and self.model:
            raise ValueError("an experiment that trains uses its own models, so remove model")
        return self


@dataclass(frozen=True)
class Experiment:
    """An experiment whose paths are absolute, and whose inputs have all been found."""

    file: str
    out: str
    model: str | None
    """Pinned for the whole run, or None where the experiment trains."""
    recipe: Recipe | None
    train: Pairing | None
    validation: Pairing | None
    tests: dict[str, Pairing]
    test_sets: dict[str, Dataset]
    predict: Predict | None
    train_set: Train | None
    """What the file says, even if this run trains nothing."""
    max_failed_share: float
    start: tuple[str, str] | None
    """The place and the id of the model to adapt."""
    earlier_recipe: Recipe | None = None
    """What `recipe` was in release 0.1.0. An upgrade alone trains nothing again."""

    @property
    def corpus_name(self) -> str:
        return urls.basename(self.predict.images) if self.predict else ""

    def check_masks(self) -> None:
        """Refuse a dataset whose masks look wrong, unless the file says that they are unusual."""
        train = self.train_set
        for given, pairing in ((train, self.train), (train and train.validation, self.validation)):
            if train and given and pairing and not (given.unusual_masks or train.unusual_masks):
                for doubt in check_masks(pairing.pairs):
                    say(doubt)
        for name, pairing in self.tests.items():
            if not self.test_sets[name].unusual_masks:
                check_masks(pairing.pairs, may_be_empty=True)


def load_experiment(
    file: urls.Location,
    model: urls.Location | None = None,
    recipe: urls.Location | None = None,
    options: dict[str, Any] | OutputOptions | None = None,
) -> Experiment:
    """Raises UsageError for any mistake that can be seen before work starts.

    The other arguments take the place of what the file says. With `model`, nothing is trained.
    """
    settings = load_toml(file, ExperimentSettings)
    if recipe and (model or not settings.train):
        raise UsageError("A recipe is for a run that trains, so it needs [train] and no model.")
    if model and not (settings.test or settings.predict):
        raise UsageError("A model is for [test] or [predict], and the experiment has neither.")
    folder = urls.parent(file)

    def located(place: str, built_in: Any = ()) -> str:
        return place if place in built_in else _relative_to(folder, place)

    def placed(dataset: D) -> D:
        places = dataset.model_dump(include={"dataset", "images", "masks"}, exclude_none=True)
        return dataset.model_copy(update={key: located(place) for key, place in places.items()})

    out, train = located(settings.out), None if model else settings.train
    predict = _changed(settings.predict, options)
    pinned = chosen = earlier = start = None
    if train:
        adapted = None
        if train.from_model:
            place = located(train.from_model, SHIPPED)
            if place == urls.join(out, "models", CURRENT):
                raise UsageError(
                    "from cannot be this experiment's own current model, which "
                    "its own training would change. Name a model by its id."
                )
            adapted = starting_model(place := resolve_model(place))
            start = place, adapted.id
        named = located(os.fspath(recipe or train.recipe), built_in_recipes())
        chosen = recipe_for(named, adapted)
        earlier = None if adapted else load_recipe(named, as_first_released=True)
        companion = segmenter_of(chosen).companion
    else:
        wanted = os.fspath(model or settings.model or "default")
        if is_function(wanted) and urls.is_local(folder):
            sys.path += {folder} - {*sys.path}
        pinned = resolve_model(wanted if is_function(wanted) else located(wanted, SHIPPED))
        companion = load_model(pinned, "cpu").companion
    if predict:
        places = predict.model_dump(include={"images", "corrections", "root"}, exclude_none=True)
        predict = predict.model_copy(
            update={key: located(x, [NONE] * (key == "corrections")) for key, x in places.items()}
        )
        next(find_corpus(predict.images, out).entries(out))
    validation = train.validation if train else None
    test_sets = {name: placed(dataset) for name, dataset in settings.test.items()}
    return Experiment(
        file=urls.absolute(file),
        out=out,
        model=pinned,
        recipe=chosen,
        train=_pairing(placed(train), companion) if train else None,
        validation=_pairing(placed(validation), companion) if validation else None,
        tests={name: _pairing(dataset, companion) for name, dataset in test_sets.items()},
        test_sets=test_sets,
        predict=predict,
        train_set=settings.train and placed(settings.train),
        max_failed_share=settings.max_failed_share,
        start=start,
        earlier_recipe=earlier,
    )


def _changed(
    predict: Predict | None, options: dict[str, Any] | OutputOptions | None
) -> Predict | None:
    if isinstance(options, OutputOptions):
        options = options.model_dump(exclude_unset=True)
    if not (changes := {key: x for key, x in (options or {}).items() if x is not None}):
        return predict
    if predict is None:
        raise UsageError("Output options are for [predict], and the experiment has none.")
    return validate(predict.model_dump(exclude_unset=True) | changes, Predict, "Wrong options")


def _pairing(given: Dataset, companion: Companion | None) -> Pairing:
    found = find_pairs(
        given.dataset,
        images=given.images,
        masks=given.masks,
        mask_suffix=given.mask_suffix,
        image_column=given.image_column,
    ).labelled(Labels.parse(given.foreground, given.ignore))
    return replace(found, pairs=with_companions(found.pairs, companion))


def _relative_to(folder: str, place: str) -> str:
    if "://" in place or Path(place).expanduser().is_absolute():
        return urls.absolute(place)
    if urls.is_local(folder):
        return urls.absolute(urls.join(folder, place))
    # An object store would take ".." for a name.
    scheme, _, path = folder.partition("://")
    return f"{scheme}://{posixpath.normpath(posixpath.join(path, place))}"
