"""From a user's pairs to the samples that training reads."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.feature_store.catalogue import FeatureStore
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.masks import READINGS, decode_labelled
from saliency_core.inputs.members import file_of, read_picture
from saliency_core.inputs.pairs import Pair, Pairing, check_pair, find_pairs, name_of
from saliency_core.io import urls
from saliency_core.io.batches import overlapped
from saliency_core.models.selection import (
    MOST_CROSS_VALIDATED,
    MOST_VALIDATION_PHOTOS,
    first_names,
    name_rank,
    validation_names,
)
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.samples import Labeller, TrainingView
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.extract import ExtractSummary, extract_wanted, list_photos
from saliency_flows.progress import progress
from saliency_flows.steps.disk_room import Need

Dataset = urls.Location | Sequence[urls.Location] | Pairing | Sequence[Pair]

_FEWEST_TRAINING_PHOTOS = 4
_NAMED = 5


@dataclass
class TrainingSet:
    """Pairs for each role: `training` and `validation`. Those that fail move to `failures`.

    A set that is cross-validated has no `validation`.
    """

    roles: dict[str, list[Pair]]
    failures: list[tuple[str, str]]
    greys: dict[str, Counter[str]] = field(default_factory=dict, kw_only=True)
    """For each role, how many masks with grey areas were read in which way."""

    @classmethod
    def choose(
        cls,
        pairs: list[Pair],
        validation: list[Pair] | None,
        recipe: Recipe,
        may_cross_validate: bool = False,
    ) -> "TrainingSet":
        """Bound and split the pairs, and name what is wrong with them before any work."""
        names = first_names((pair.name for pair in pairs), recipe.training.max_photos)
        if len(names) < len(pairs):
            say(f"Using {len(names):,} of {len(pairs):,} pairs, as training.max_photos says.")
        pairs = [pair for pair in pairs if pair.name in names]
        if validation is None:
            held = validation_names(names, recipe.training.validation_share)
            held_out = [pair for pair in pairs if pair.name in held]
        else:
            ranked = sorted(validation, key=lambda pair: name_rank(pair.name))
            held_out = sorted(ranked[:MOST_VALIDATION_PHOTOS])
        held_urls = {pair.image.url for pair in held_out}
        training = [pair for pair in pairs if pair.image.url not in held_urls]
        chosen = cls({"training": training, "validation": held_out}, [])
        if may_cross_validate and validation is None and len(pairs) <= MOST_CROSS_VALIDATED:
            chosen = cls({"training": pairs}, [])
        for role, members in list(chosen.roles.items()):
            problems = overlapped(check_pair, members, pairs[0].image.url)
            chosen._drop(
                role, {p.name: why for p, why in zip(members, problems, strict=True) if why}
            )
        _name("Pairs left out", [f"{name}: {cause}" for name, cause in chosen.failures])
        chosen._require_enough()
        return chosen

    @property
    def is_cross_validated(self) -> bool:
        return "validation" not in self.roles

    def by_stored_name(self) -> dict[str, Pair]:
        return {f"{role}/{x.name}": x for role, members in self.roles.items() for x in members}

    def extract(
        self,
        store: urls.Location,
        recipe: Recipe,
        cluster: Cluster,
        other_needs: Sequence[Need] = (),
    ) -> ExtractSummary:
        photos = [pair.image._replace(name=name) for name, pair in self.by_stored_name().items()]
        names = {photo.name for photo in photos}
        extractor, wanted = list_photos(photos, recipe, names, cluster)
        summary = extract_wanted(wanted, store, extractor, cluster, other_needs=other_needs)
        causes = dict(summary.failures)
        for role, members in list(self.roles.items()):
            self._drop(
                role, {p.name: why for p in members if (why := causes.get(f"{role}/{p.name}"))}
            )
        self._require_enough()
        return summary

    def samples(self, role: str, features: FeatureStore) -> list[TrainingView]:
        problems, labeller = {}, Labeller(features)

        read_as: list[str] = []

        def read(pair: Pair) -> list[TrainingView]:
            try:
                mask = decode_labelled(read_picture(pair.mask.url), pair.labels)
            except (PictureError, MissingFile, Forbidden) as error:
                problems[pair.name] = f"Bad mask: {error}"
                return []
            read_as.extend(filter(None, [mask.greys_read_as]))
            return labeller.views(pair.name, f"{role}/{pair.name}", mask.foreground, mask.ignored)

        members, samples = self.roles[role], []
        with progress(f"Reading {role} masks", len(members), "masks") as show:
            for done, views in enumerate(overlapped(read, members, members[0].mask.url), 1):
                samples += views
                show(done)
        self.greys[role] = Counter(read_as)
        for way, count in self.greys[role].items():
            say(f"Masks with grey areas, for {role}: {count:,}. {READINGS[way]}")
        self._drop(role, problems)
        self._require_enough()
        return samples

    def _drop(self, role: str, problems: dict[str, str]) -> None:
        self.failures += sorted(problems.items())
        self.roles[role] = [pair for pair in self.roles[role] if pair.name not in problems]

    def _require_enough(self) -> None:
        training, validation = len(self.roles["training"]), len(self.roles.get("validation", ()))
        if self.is_cross_validated and training:
            training, validation = training - 1, 1
        if training < _FEWEST_TRAINING_PHOTOS or not validation:
            raise UsageError(
                f"Too few usable pairs: {validation} to validate on, and {training} left to "
                f"train on. Training needs at least {_FEWEST_TRAINING_PHOTOS}, and one to validate."
            )


def pairs_of(dataset: Dataset, labels: Labels, image_column: str | None = None) -> list[Pair]:
    if isinstance(dataset, Pairing):
        _name("Photos without a mask", dataset.without_mask)
        _name("Masks without a photo", dataset.without_image)
        return dataset.labelled(labels).pairs
    given: list[Any] = [dataset] if isinstance(dataset, str | os.PathLike) else list(dataset)
    if given and isinstance(given[0], Pair):
        return pairs_of(Pairing(given, [], []), labels)
    return pairs_of(find_pairs(given, image_column=image_column), labels)


def provenance(chosen: TrainingSet) -> dict[str, Any]:
    """What a model was trained on, with no path, which would travel with the model."""
    described: dict[str, Any] = {}
    for role, pairs in chosen.roles.items():
        names = "\n".join(pair.name for pair in pairs).encode(errors="surrogateescape")
        roots = {_root(pair.image) for pair in pairs}
        described[role] = {
            "dataset": ", ".join(sorted({name_of(root) for root in roots})),
            "photos": len(pairs),
            "names_sha256": hashlib.sha256(names).hexdigest(),
        }
        if greys := chosen.greys.get(role):
            described[role]["greys_read_as"] = dict(sorted(greys.items()))
    return described


def _root(photo: Entry) -> str:
    """The folder of the file that holds a photo, or the one above its folder of photos."""
    if (file := file_of(photo.url)) != photo.url:
        return urls.parent(file)
    for part in reversed(photo.name.split("/")):
        if urls.basename(file) != part:  # the name begins with that of its dataset
            break
        file = urls.parent(file)
    return urls.parent(file)


def _name(heading: str, names: Sequence[str]) -> None:
    if names:
        more = [f"and {len(names) - _NAMED:,} more"] if len(names) > _NAMED else []
        say("\n  ".join([f"{heading}: {len(names):,}", *names[:_NAMED], *more]))
