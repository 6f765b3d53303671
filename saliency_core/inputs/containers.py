"""What PNG and AVIF files say about their pixels, and Pillow does not pass on."""

import struct
import zlib
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def png_info(data: bytes) -> dict[str, Any]:
    info: dict[str, Any] = {"deep_colour": data[24] == 16 and data[25] != 0}
    for chunk in takewhile(lambda chunk: chunk[4:8] != b"IDAT", _chunks(data)):
        if chunk[4:8] == b"cICP":
            info["cicp"] = (chunk[8], chunk[9])
    return info


def without_broken_metadata(png: bytes) -> bytes:
    """Viewers skip a chunk that has a wrong checksum, unless the pixels depend on it."""
    return PNG_SIGNATURE + b"".join(
        chunk
        for chunk in _chunks(png)
        if bytes(chunk[4:5]).isupper()
        or chunk[4:8] == b"tRNS"
        or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
    )


def avif_info(data: bytes, width: int, height: int) -> dict[str, Any]:
    """The main picture's `crop` box, which applies before any turn, and its `cicp` codes."""
    info: dict[str, Any] = {}
    for kind, body in _main_properties(memoryview(data)):
        if kind == b"colr" and body[:4] == b"nclx":
            info["cicp"] = struct.unpack_from(">HH", body, 4)
        elif kind == b"clap" and all((numbers := struct.unpack_from(">8i", body))[1::2]):
            across, down, x, y = (numbers[i] / numbers[i + 1] for i in range(0, 8, 2))
            left, top = int(x + (width - across) / 2), int(y + (height - down) / 2)
            right, bottom = left + round(across), top + round(down)
            if 0 <= left < right <= width and 0 <= top < bottom <= height:
                info["crop"] = (left, top, right, bottom)
    return info


def _chunks(png: bytes) -> Iterator[memoryview]:
    start = len(PNG_SIGNATURE)
    while start < len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4])
        yield memoryview(png)[start:end]
        start = end


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        size, kind = struct.unpack_from(">I4s", data)
        start = 16 if size == 1 else 8
        end = max(start, int.from_bytes(data[8:16]) if size == 1 else size or len(data))
        yield kind, data[start:end]
        data = data[end:]


def _main_properties(file: memoryview) -> list[tuple[bytes, memoryview]]:
    """Thumbnails, alpha and gain maps have properties of their own in the same list."""
    meta = dict(_boxes(dict(_boxes(file)).get(b"meta", file[:0])[4:]))
    if b"pitm" not in meta:  # A bare sequence.
        return []
    boxes = dict(_boxes(meta[b"iprp"]))
    properties, links = list(_boxes(boxes[b"ipco"])), boxes[b"ipma"]
    id_size = 4 if links[0] else 2
    code, index_bits = ("H", 0x7FFF) if links[3] & 1 else ("B", 0x7F)
    links = links[8:]
    while links:
        layout = struct.Struct(f">{links[id_size]}{code}")
        if int.from_bytes(links[:id_size]) == int.from_bytes(meta[b"pitm"][4:]):
            indices = [index & index_bits for index in layout.unpack_from(links, id_size + 1)]
            return [properties[index - 1] for index in indices if index]
        links = links[id_size + 1 + layout.size :]
    return []
