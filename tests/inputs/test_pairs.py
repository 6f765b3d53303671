import pytest
from PIL import Image

from pictures import disc, saved, scene, write_files
from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import check_pair, find_pairs, pair_folders


def paired(pairing):
    return [(pair.name, pair.image.name, pair.mask.name) for pair in pairing.pairs]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images", "masks"),
        ("Imgs", "GT"),
        ("DUTS-TR-Image", "DUTS-TR-Mask"),
        ("images", "ground_truth_mask"),
        ("DUT-OMRON-image", "pixelwiseGT-new-PNG"),
        ("imgs", "gt"),
        (".", "."),
        ("Imgs", "Imgs"),
        (".", "GT"),
    ],
)
def test_the_benchmarks_layouts(tmp_path, images, masks):
    write_files(tmp_path / images, ["a/x.jpg", "b/x.JPEG", "v1.2.jpg", "alone.jpg", "._v1.2.jpg"])
    write_files(tmp_path / masks, ["a/x.png", "b/x.bmp", "v1.2.PNG", "spare.png", "Thumbs.db"])
    pairing = find_pairs(tmp_path)
    assert paired(pairing) == [
        ("a/x", "a/x.jpg", "a/x.png"),
        ("b/x", "b/x.JPEG", "b/x.bmp"),
        ("v1.2", "v1.2.jpg", "v1.2.PNG"),
    ]
    assert (pairing.without_mask, pairing.without_image) == (["alone.jpg"], ["spare.png"])


def test_a_voc_or_cvat_export_has_its_masks_in_segmentation_class(tmp_path):
    others = ["Annotations/x.xml", "ImageSets/default.txt", "SegmentationObject/x.png"]
    write_files(tmp_path, ["JPEGImages/x.jpg", "SegmentationClass/x.png", *others])
    (pair,) = find_pairs(tmp_path).pairs
    assert pair.mask.url == str(tmp_path / "SegmentationClass/x.png")


@pytest.mark.parametrize("masks", ["images", "masks"])
@pytest.mark.parametrize("suffix", ["_mask", "_mask.png"])
def test_a_mask_suffix(tmp_path, masks, suffix):
    write_files(tmp_path, ["images/x.png", f"{masks}/x_mask.png", "images/y.jpg"])
    pairing = find_pairs(tmp_path, mask_suffix=suffix)
    assert paired(pairing) == [("x", "x.png", "x_mask.png")]
    assert pairing.without_mask == ["y.jpg"]


def test_a_map_suffix_picks_one_method_from_a_folder(tmp_path):
    write_files(tmp_path, ["maps/x_dss.png", "maps/x_hs.png", "gt/x.png", "gt/x.jpg"])
    pairing = pair_folders(tmp_path / "maps", tmp_path / "gt", first_suffix="_hs")
    assert paired(pairing) == [("x", "x_hs.png", "x.png")]


def test_a_photo_among_masks_never_stands_in_for_a_missing_mask(tmp_path):
    write_files(tmp_path, ["maps/x.png", "maps/y.png", "set/x.jpg", "set/x.png", "set/y.jpg"])
    pairing = pair_folders(tmp_path / "maps", tmp_path / "set")
    assert (paired(pairing), pairing.without_mask) == ([("x", "x.png", "x.png")], ["y.png"])


def test_accents_pair_however_they_are_spelt(tmp_path):
    write_files(tmp_path, ["a/cafe\u0301.jpg", "b/caf\u00e9.png"])
    assert len(find_pairs(images=tmp_path / "a", masks=tmp_path / "b").pairs) == 1


@pytest.mark.parametrize(
    ("present", "message"),
    [
        ([], "no folder"),
        (["x.jpg"], "images/ and masks/"),
        (["images/x.jpg", "masks/x_gt.png"], r"x_gt\.png with x\.jpg.*--mask-suffix"),
        (["images/x.jpg", "masks/notes.txt"], "no masks"),
        (["images/x.jpg", "images/x.webp", "masks/x.png"], "differ only in their suffix"),
        (["TR-Image/x.jpg", "TE-Image/x.jpg", "masks/x.png"], "move or rename one"),
    ],
)
def test_an_unusable_dataset_says_why(tmp_path, present, message):
    with pytest.raises(UsageError, match=message):
        find_pairs(write_files(tmp_path / "set", present))


@pytest.mark.parametrize("given", [{}, {"images": "a"}, {"dataset": "a", "masks": "b"}])
def test_a_dataset_or_both_folders(given):
    with pytest.raises(UsageError, match="either"):
        find_pairs(**given)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_sizes_are_compared_as_displayed(tmp_path, format):
    turned = Image.Exif()
    turned[274] = 6
    photo = saved(scene(64, 96), format, exif=turned.tobytes())
    masks = {"fits": saved(disc(96, 64)), "turned": saved(disc(64, 96)), "void": b""}
    for name, mask in masks.items():
        write_files(tmp_path, {f"images/{name}.jpg": photo, f"masks/{name}.png": mask})
    assert [check_pair(pair) for pair in find_pairs(tmp_path).pairs] == [
        None,
        "Mask of another size: it is 64x96, and the photo is 96x64.",
        "Bad mask: Empty file: it has 0 bytes.",
    ]
