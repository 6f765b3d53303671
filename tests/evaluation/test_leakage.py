import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from corpora import put, tar_of
from saliency_core.inputs.pairs import find_pairs
from saliency_core.inputs.photos import as_pixels
from saliency_core.metrics import leakage
from saliency_core.metrics.leakage import find_copies, fingerprint
from saliency_flows.cluster.handle import Cluster
from saliency_flows.predict import predict
from saliency_flows.steps.fingerprints import as_read
from saliency_flows.steps.leakage import Leak, find_leaks
from support import copy_pairs, shared


def test_ecssd_shares_74_photos_with_sod():
    ecssd, sod = (
        np.stack([fingerprint(as_pixels(path)) for path in (shared(name) / "images").iterdir()])
        for name in ("ecssd", "sod")
    )
    assert np.count_nonzero(find_copies(ecssd, sod) >= 0) == 74


def test_copies_are_found_however_they_were_saved(tmp_path):
    train = copy_pairs("duts-train", 12, tmp_path / "train")
    test = find_pairs(copy_pairs("duts-val", 6, tmp_path / "test")).pairs
    changes = {
        "recoded.webp": lambda photo: photo,
        "shrunk.jpg": lambda photo: photo.reduce(4),
        "squared.png": lambda photo: photo.resize((512, 512)),
        "grey.jpg": ImageOps.grayscale,
        "mirrored.jpg": ImageOps.mirror,
    }
    expected = []
    for (name, change), pair in zip(changes.items(), test, strict=False):
        change(Image.open(pair.image.url)).save(train / "images" / name, quality=30)
        stem = name.partition(".")[0]
        shutil.copy(pair.mask.url, train / "masks" / f"{stem}.png")
        expected.append(Leak(stem, "second", pair.name))
    pairs = find_pairs(train).pairs
    (train / "images" / pairs[0].image.name).write_bytes(b"")

    with Cluster() as cluster:
        found = find_leaks(pairs, {"first": test[5:], "second": test[:5]}, cluster=cluster)
        without_tests = find_leaks(pairs, {}, cluster=cluster)
    assert found.leaks == sorted(expected)
    assert found.kept == pairs[:12]
    assert f"5 of 17 photos (grey is second/{test[3].name}, " in found.describe()
    assert without_tests.kept == pairs


def test_the_closest_copy_is_found_across_blocks_and_blank_photos_match_nothing(monkeypatch):
    monkeypatch.setattr(leakage, "_BLOCK", 3)
    rng = np.random.default_rng(0)
    photos = [rng.integers(0, 256, (20, 300, 3), np.uint8) for _ in range(8)]
    photos += [np.full(shape, 200, np.uint8) for shape in ((1, 1, 3), (333, 71, 3))]
    prints = np.stack([fingerprint(photo) for photo in photos])
    known = np.vstack([prints[[7]] * 0.95, prints[1:]])
    assert find_copies(prints, known).tolist() == [-1, 1, 2, 3, 4, 5, 6, 7, -1, -1]


def test_copies_are_found_inside_tars(tmp_path):
    loose = find_pairs(copy_pairs("duts-val", 3, tmp_path / "loose")).pairs
    for name, pairs in {"train.tar": loose[:2], "test.tar": loose[1:]}.items():
        members = {f"{pair.name}.jpg": Path(pair.image.url).read_bytes() for pair in pairs}
        members |= {f"{pair.name}.mask.png": Path(pair.mask.url).read_bytes() for pair in pairs}
        put(tmp_path, {name: tar_of(members)})
    train, test = (find_pairs(tmp_path / name).pairs for name in ("train.tar", "test.tar"))
    with Cluster(workers=1) as cluster:
        found = find_leaks(train, {"held": test}, cluster=cluster)
        digests = [row[1:] for row in as_read(train, cluster)]
        assert digests == [row[1:] for row in as_read(loose[:2], cluster)]
        assert (
            predict([x.image for x in test], tmp_path / "out", model="hs", cluster=cluster).computed
            == 2
        )
    assert found.leaks == [Leak(train[1].name, "held", test[0].name)]
