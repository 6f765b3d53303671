"""From a user's pairs to the samples that training reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.feature_store.catalogue import FeatureStore
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.masks import decode_labelled
from saliency_core.inputs.pairs import Pair, Pairing, check_pair, find_pairs
from saliency_core.io import files, urls
from saliency_core.io.batches import overlapped
from saliency_core.models.extraction import Extractor
from saliency_core.models.selection import MOST_VALIDATION_PHOTOS, name_rank, validation_names
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.samples import TrainingView, samples_of
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.extract import ExtractSummary, extract

Dataset = urls.Location | Pairing | Sequence[Pair]

_FEWEST_TRAINING_PHOTOS = 4
_NAMED = 5


@dataclass
class TrainingSet:
    """Pairs for each role: `training` and `validation`. Those that fail move to `failures`."""

    roles: dict[str, list[Pair]]
    failures: list[tuple[str, str]]

    @classmethod
    def choose(
        cls, pairs: list[Pair], validation: list[Pair] | None, recipe: Recipe
    ) -> "TrainingSet":
        """Bound and split the pairs, and name what is wrong with them before any work."""
        names = Extractor(recipe, "cpu").token_photos(pair.name for pair in pairs)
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
        for role, members in list(chosen.roles.items()):
            problems = overlapped(check_pair, members, pairs[0].image.url)
            chosen._drop(
                role, {p.name: why for p, why in zip(members, problems, strict=True) if why}
            )
        _name("Pairs left out", [f"{name}: {cause}" for name, cause in chosen.failures])
        chosen._require_enough()
        return chosen

    def extract(self, store: urls.Location, recipe: Recipe, cluster: Cluster) -> ExtractSummary:
        photos = [
            pair.image._replace(name=f"{role}/{pair.name}")
            for role, members in self.roles.items()
            for pair in members
        ]
        names = {photo.name for photo in photos}
        summary = extract(photos, store, cluster=cluster, recipe=recipe, token_photos=names)
        causes = dict(summary.failures)
        for role, members in list(self.roles.items()):
            self._drop(
                role, {p.name: why for p in members if (why := causes.get(f"{role}/{p.name}"))}
            )
        return summary

    def samples(self, role: str, features: FeatureStore) -> list[TrainingView]:
        problems = {}

        def read(pair: Pair) -> list[TrainingView]:
            try:
                mask = decode_labelled(files.read_bytes(pair.mask.url), pair.labels)
            except (PictureError, MissingFile, Forbidden) as error:
                problems[pair.name] = f"Bad mask: {error}"
                return []
            arrays = features.read(f"{role}/{pair.name}", None)
            return list(samples_of(pair.name, arrays, mask.foreground, mask.ignored))

        self._require_enough()
        members = self.roles[role]
        samples = [one for some in overlapped(read, members, members[0].mask.url) for one in some]
        self._drop(role, problems)
        self._require_enough()
        return samples

    def _drop(self, role: str, problems: dict[str, str]) -> None:
        self.failures += sorted(problems.items())
        self.roles[role] = [pair for pair in self.roles[role] if pair.name not in problems]

    def _require_enough(self) -> None:
        training, validation = len(self.roles["training"]), len(self.roles["validation"])
        if training < _FEWEST_TRAINING_PHOTOS or not validation:
            raise UsageError(
                f"Training needs at least {_FEWEST_TRAINING_PHOTOS} usable pairs and one more to "
                f"validate on, but has {training} and {validation}."
            )


def pairs_of(dataset: Dataset, labels: Labels) -> list[Pair]:
    if isinstance(dataset, Pairing):
        _name("Photos without a mask", dataset.without_mask)
        _name("Masks without a photo", dataset.without_image)
        return dataset.labelled(labels).pairs
    if isinstance(dataset, Iterable) and not isinstance(dataset, str):
        return pairs_of(Pairing(list(dataset), [], []), labels)
    return pairs_of(find_pairs(dataset), labels)


def _name(heading: str, names: Sequence[str]) -> None:
    if names:
        more = [f"and {len(names) - _NAMED:,} more"] if len(names) > _NAMED else []
        say("\n  ".join([f"{heading}: {len(names):,}", *names[:_NAMED], *more]))
