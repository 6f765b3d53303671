"""A COCO JSON file as a dataset, as CVAT, Label Studio, Roboflow and FiftyOne export it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from saliency_core.errors import UsageError
from saliency_core.inputs.coco_masks import as_outlines
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.members import member_url
from saliency_core.inputs.names import contained, split_suffix
from saliency_core.inputs.samples import Role, Stored, as_text
from saliency_core.inputs.sources import list_pictures
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of

_KEYS = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_PHOTO_FOLDER = re.compile(r"^(images|data)/")


def looks_like_coco(file: Entry) -> bool:
    return bool(file.size and _KEYS.search(files.read_range(file.url, 0, min(file.size, 1 << 16))))


def coco_samples(file: Entry, field: str | None, with_photos: bool = True) -> Iterator[Stored]:
    """A photo with no annotation has no mask: tools export those that nobody has labelled too."""
    try:
        yield from _samples(file, json.loads(files.read_bytes(file.url)), field, with_photos)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else urls.describe(error)
        raise UsageError(f"{urls.display(file.url)} is not whole COCO JSON: {cause}.") from None


def _samples(
    file: Entry, export: dict[str, Any], field: str | None, with_photos: bool
) -> Iterator[Stored]:
    by_image: dict[str, list[dict[str, Any]]] = {}
    for annotation in export["annotations"]:
        by_image.setdefault(str(annotation["image_id"]), []).append(annotation)
    if not any(annotation.get("segmentation") for annotation in export["annotations"]):
        raise UsageError(
            f"{urls.display(file.url)} has no outlines, only boxes or nothing. Export polygons "
            "or masks."
        )
    categories = {each["id"]: str(each["name"]) for each in export.get("categories", ())}
    photos = _Photos(file) if with_photos else None
    for image in export["images"]:
        path = image["file_name"].replace("\\", "/")
        leaves = path.startswith(("/", "../")) or ":" in path
        name = _PHOTO_FOLDER.sub("", contained(path.rpartition("/")[2] if leaves else path))
        key, annotations = split_suffix(name)[0], by_image.get(str(image["id"]), [])
        pictures: dict[Role, Entry] = {}
        if photos and (photo := photos.find(contained(path))):
            pictures["photo"] = photo._replace(name=name)
        if annotations:
            text = as_outlines(int(image["width"]), int(image["height"]), annotations)
            url = member_url(file.url, "inline", text)
            pictures["mask"] = Entry(name, url, len(text), digest_of(text.encode()))
        named = {categories.get(each.get("category_id"), "") for each in annotations}
        fields = {"category": " + ".join(sorted(named))} | image
        yield Stored(key, pictures, as_text(fields.get(field)))


class _Photos:
    """Tools put the photos anywhere near the JSON, and write paths that only end as theirs do."""

    def __init__(self, file: Entry) -> None:
        folder = urls.parent(file.url)
        beside = urls.basename(folder).lower() in ("annotations", "annotation", "labels")
        self._subset = split_suffix(urls.basename(file.url))[0].rpartition("_")[2]
        self._by_name: dict[str, list[Entry]] = {}
        for entry in list_pictures(urls.parent(folder) if beside else folder):
            self._by_name.setdefault(entry.name.rpartition("/")[2], []).append(entry)

    def find(self, path: str) -> Entry | None:
        def fit(entry: Entry) -> tuple[bool, bool, bool, int]:
            folders = entry.name.split("/")[:-1]
            ends_alike = f"/{entry.name}".endswith(f"/{path}")
            usual = bool(_PHOTO_FOLDER.match(entry.name))
            return ends_alike, self._subset in folders, usual, -len(folders)

        found = sorted(self._by_name.get(path.rpartition("/")[2], ()), key=fit, reverse=True)
        if found[1:] and fit(found[0]) == fit(found[1]):
            raise UsageError(
                f"Both {found[0].name} and {found[1].name} could be the photo {path}: "
                "move one of them away, or make its file_name longer."
            )
        return found[0] if found else None
