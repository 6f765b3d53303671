import io
import json
import tarfile
import tempfile

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from pictures import padded_sample, saved, scene, tar_of
from saliency_core.errors import PictureError
from saliency_core.inputs import tars
from support import shared

JPEG = saved(scene(), "JPEG")


def read_samples(file):
    with tempfile.NamedTemporaryFile() as stored:
        stored.write(file.getvalue())
        stored.flush()
        tar = tars.open_tar(stored.name)
        read = tar.read if tar.copy else tars.range_reader(stored.name, tar.groups)
        for group in tar.groups:
            yield from tars.samples_of(group, read)
    if tar.damage or not tar.groups:
        raise PictureError(tar.damage or "An empty tar.")


def samples(members, mode="w"):
    return list(read_samples(io.BytesIO(tar_of(members, mode))))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_members_gather_by_key_in_any_order(mode):
    members = {"./a/1.txt": b"one", "2.png": JPEG, "a/1.seg.png": JPEG, "2.JPG": JPEG}
    members |= {
        "a/1.jpg": JPEG,
        "a/._1.jpg": b"",
        "README.md": b"",
        "Thumbs.db": b"",
        "3.bin": JPEG,
    }
    assert [(s.key, s.name, list(s.extras)) for s in samples(members, mode)] == [
        ("a/1", "a/1.jpg", ["a/1.txt", "a/1.seg.png"]),
        ("2", "2.JPG", ["2.png"]),
        ("3", "3.bin", []),
    ]


def test_no_photo_hides_behind_another():
    members = [
        ("1.5.jpg", JPEG),
        ("1.6.jpg", JPEG),
        ("1.6.txt", b""),
        ("x.jpg", b"1"),
        ("x.jpg", b"2"),
    ]
    found = samples(members)
    assert [(sample.key, list(sample.extras)) for sample in found[:2]] == [
        ("1.5", []),
        ("1.6", ["1.6.txt"]),
    ]
    assert [sample.data for sample in found[2:]] == [b"1", b"2"]


@pytest.mark.parametrize("name", ["../../up/x.jpg", "/up/x.jpg", "..\\up\\x.jpg", "up/./../x.jpg"])
def test_a_name_cannot_lead_outside(name):
    (sample,) = samples({name: JPEG})
    assert (sample.key, sample.name) == ("up/x", "up/x.jpg")


def test_links_are_followed_only_within_the_tar(tmp_path):
    (tmp_path / "outside.jpg").write_bytes(JPEG)
    file = io.BytesIO(tar_of({"a.jpg": JPEG}))
    with tarfile.open(fileobj=file, mode="a") as tar:
        for name, target in {"b.jpg": "a.jpg", "c.jpg": f"{tmp_path}/outside.jpg"}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
    _, inside, outside = read_samples(io.BytesIO(file.getvalue()))
    assert inside.data == JPEG
    with pytest.raises(PictureError, match="leaves the tar"):
        outside.decode()


def test_a_bad_sample_fails_alone(monkeypatch):
    monkeypatch.setattr(tars, "MAX_SAMPLE_BYTES", 5000)
    members = {"a.json": b"{}", "b.jpg": JPEG[:700], "c.jpg": bytes(6000), "d.jpg": JPEG}
    *bad, good = samples(members)
    for sample, cause in zip(bad, ["No picture", "Truncated", "Too large"], strict=True):
        with pytest.raises(PictureError, match=cause):
            sample.decode()
    assert good.decode().pixels.shape == (64, 96, 3)


@pytest.mark.parametrize("into_third", [0, 100, 512, 900])
def test_a_cut_tar_gives_its_whole_samples_and_then_fails(into_third):
    data = tar_of(
        {f"{key}.{end}": JPEG if end == "jpg" else b"x" for key in "abc" for end in ("jpg", "txt")}
    )
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        cut = tar.getmember("c.jpg").offset + into_third
    found = []
    with pytest.raises(PictureError, match="Damaged tar"):
        found.extend(read_samples(io.BytesIO(data[:cut])))
    assert [sample.key for sample in found] == (["a", "b"] if into_third >= 512 else ["a"])
    assert all(sample.extras for sample in found)


@pytest.mark.parametrize("data", [b"", JPEG, tar_of({}), tar_of({"a.jpg": JPEG}, "w:gz")[:400]])
def test_a_tar_without_samples_is_reported(data):
    with pytest.raises(PictureError, match="tar"):
        list(read_samples(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("size", "padding"),
    [
        ((400, 300), (0, 16, 0, 16)),
        ((33, 64), (31, 0, 31, 0)),
        ((128, 127), (0, 0, 0, 1)),
        ((3000, 2), (0, 63, 0, 64)),
        ((50, 50), (0, 0, 0, 0)),
    ],
)
def test_padding_follows_from_the_original_size(size, padding):
    photo = samples(padded_sample("0", scene(*size)))[0].decode()
    left, top, right, bottom = photo.padding
    assert photo.padding == padding
    assert photo.pixels.shape == (128 - top - bottom, 128 - left - right, 3)


def test_a_white_margin_of_the_picture_itself_stays():
    framed = ImageOps.expand(scene(88, 24), 20, "white")
    assert samples(padded_sample("0", framed))[0].decode().pixels.shape == (64, 128, 3)


@pytest.mark.parametrize(
    "metadata", [None, b"{", b"[]", b'{"original_width": null, "original_height": 0}']
)
def test_nothing_is_trimmed_without_the_original_size(metadata):
    members = padded_sample("0", scene(400, 200)) | {"0.json": metadata}
    (sample,) = samples({name: data for name, data in members.items() if data})
    assert sample.decode().pixels.shape == (128, 128, 3)


def test_real_photos_lose_their_padding_but_centre_crops_lose_nothing():
    for path in sorted((shared("duts-val") / "images").iterdir())[:40]:
        picture = Image.open(path).convert("RGB")
        size = json.dumps({"original_width": picture.width, "original_height": picture.height})
        members = padded_sample("padded", picture, 256, quality=75)
        members["cropped.jpg"] = saved(ImageOps.fit(picture, (256, 256)), "JPEG")
        members["cropped.json"] = size.encode()
        padded, cropped = (sample.decode() for sample in samples(members))
        assert padded.pixels.shape[1::-1] == tuple(
            round(side * 256 / max(picture.size)) for side in picture.size
        )
        assert not any(cropped.padding) or np.asarray(picture)[0].min() > 240


@given(st.integers(0, 200), st.integers(1, 30))
def test_zeroed_blocks_never_lose_a_member_unnoticed(first, blocks):
    members = {
        f"{key}.{end}": JPEG if end == "jpg" else b"x"
        for key in range(12)
        for end in ("jpg", "txt")
    }
    data = bytearray(tar_of(members))
    first = 512 * (first % (len(data) // 512))
    data[first : first + 512 * blocks] = bytes(len(data[first : first + 512 * blocks]))
    # Zeros up to the end of a record are how a tar ends, whether or not another follows.
    assume(all(any(data[end - 1024 : end]) for end in range(10_240, len(data), 10_240)))
    assume(data.rstrip(bytes(1)).endswith(b"x") and b"11.txt" in data)
    found = []
    try:
        found.extend(read_samples(io.BytesIO(data)))
    except PictureError:
        assert all(sample.extras for sample in found)
    else:
        assert [len(sample.extras) for sample in found] == [1] * 12
