"""Pillow's global settings, as decoding needs them, and afterwards as the program had them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image, ImageFile, PngImagePlugin

_LARGEST_PNG_METADATA = 64 << 20
_lock = threading.Lock()
_decoding: list[int] = []
"""The threads that are inside `pillow_settings`."""
_changed: dict[tuple[Any, str], tuple[object, object]] = {}
"""For each setting: the program's value, and ours."""


class _InOtherThreads:
    """True but for us, so that a data loader's threads go on reading truncated files meanwhile."""

    def __bool__(self) -> bool:
        return threading.get_ident() not in _decoding


@contextmanager
def pillow_settings(max_pixels: int) -> Iterator[None]:
    """Refuse truncated files, and admit large pictures and large metadata."""
    with _lock:
        _decoding.append(threading.get_ident())
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            _change(ImageFile, "LOAD_TRUNCATED_IMAGES", _InOtherThreads())
        if PngImagePlugin.MAX_TEXT_CHUNK < _LARGEST_PNG_METADATA:
            _change(PngImagePlugin, "MAX_TEXT_CHUNK", _LARGEST_PNG_METADATA)
        if Image.MAX_IMAGE_PIXELS is not None and max_pixels > Image.MAX_IMAGE_PIXELS:
            _change(Image, "MAX_IMAGE_PIXELS", max_pixels)
    try:
        yield
    finally:
        with _lock:
            _decoding.remove(threading.get_ident())
            while _changed and not _decoding:
                (module, name), (theirs, ours) = _changed.popitem()
                if getattr(module, name) is ours:
                    setattr(module, name, theirs)


def _change(module: Any, name: str, value: object) -> None:
    _changed[module, name] = getattr(module, name), value
    setattr(module, name, value)
