from pathlib import PurePosixPath

from hypothesis import example, given, settings
from hypothesis import strategies as st

from saliency_core.rendering import naming
from saliency_core.rendering.naming import Stems


def assigned(*names, taken=()):
    return list(map(Stems(taken).assign, names))


def test_the_suffix_is_replaced_unless_that_would_collide():
    assert assigned("a/x.jpg", "b/x.jpg", "b/x.png", "v1.2.JPG", "bare", "0.tar.gz", "0.tar") == [
        *("a/x", "b/x", "b/x.png", "v1.2", "bare", "0", "0.tar")
    ]


def test_a_newcomer_takes_no_stem_from_an_earlier_run():
    assert assigned("x.jpg", taken=["x"]) == ["x.jpg"]


def test_case_matters_only_where_the_disk_tells_it_apart(monkeypatch):
    monkeypatch.setattr(naming, "IGNORES_CASE", False)
    assert assigned("X.jpg", "x.jpg") == ["X", "x"]
    monkeypatch.setattr(naming, "IGNORES_CASE", True)
    assert assigned("X.jpg", "x.jpg") == ["X", "x.jpg"]


parts = st.sampled_from(["x", "x.jpg", "x.png", "x.png.jpg", "x.png_", "..", "...jpg", "猫" * 85])


@settings(max_examples=200)
@given(
    st.lists(st.lists(parts, min_size=1, max_size=3).map("/".join), unique=True), st.integers(0, 4)
)
@example(["x.jpg", "x.png/x.jpg"], 1)
@example(["x.png/x.jpg", "x.jpg"], 1)
def test_every_map_gets_a_place_of_its_own_inside_the_folder(names, split):
    earlier = assigned(*names[:split])
    paths = [PurePosixPath(f"{s}.png") for s in earlier + assigned(*names[split:], taken=earlier)]
    assert len(set(paths)) == len(names)
    assert not set(paths) & {folder for path in paths for folder in path.parents}
    for path in paths:
        assert not path.is_absolute()
        assert all(part != ".." and len(part.encode()) <= 255 for part in path.parts)
