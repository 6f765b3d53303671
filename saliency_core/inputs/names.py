"""What a file's name says about it, and names that are safe to write under."""

import os
import re
import unicodedata

OUTPUT_FOLDERS = {
    "map": "maps",
    "mask": "masks",
    "cutout": "cutouts",
    "crop": "crops",
    "tar": "tars",
    "parquet": "parquet",
}


def _suffixes(words: str) -> frozenset[str]:
    return frozenset(f".{word}" for word in words.split())


READABLE = _suffixes(
    "jpg jpeg jpe jfif mpo png apng webp avif tif tiff bmp dib gif heic heif hif ppm pgm pbm pnm"
)
UNREADABLE = _suffixes(
    "jxl jp2 j2k jpx jxr psd psb xcf svg svgz eps exr hdr tga pcx ico icns dds qoi dcm fits "
    "raw dng cr2 cr3 crw nef nrw arw srf sr2 raf orf rw2 pef srw x3f 3fr iiq rwl"
)
"""Listed all the same, so that each gets a row that says why it has no map."""
PICTURES = READABLE | UNREADABLE
SIDECARS = _suffixes(
    "txt json jsonl xml xmp aae pp3 dop thm csv tsv parquet yaml yml toml ini md html pdf db "
    "caption cls npy npz mat log zip mov mp4 partial part crdownload tmp"
)
TARS = (".tar", ".tar.gz", ".tgz")
ARCHIVES = (*TARS, ".parquet")
"""Inputs that hold many photos."""

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "lost+found"}
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|8BPS|\xff\x0a"
    rb"|....ftyp(?:avi[fs]|hei[cxms]|mif1|crx )|\0\0\0\x0c(?:JXL |jP  )",
    re.DOTALL,
)


def split_suffix(name: str) -> tuple[str, str]:
    """The name without its suffix, and the suffix in lower case."""
    stem, dot, suffix = name.rpartition(".")
    if not dot or "/" in suffix or not stem or stem.endswith("/"):
        return name, ""
    if suffix.lower() == "gz" and stem.lower().endswith(".tar"):
        return stem[:-4], ".tar.gz"
    return stem, f".{suffix.lower()}"


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVES)


def is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def is_system_folder(name: str) -> bool:
    """Whether a folder holds thumbnails, deleted files or version history."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def is_system_file(name: str) -> bool:
    base = name.rpartition("/")[2]
    return base.startswith("._") or base == ".DS_Store" or "__MACOSX/" in name


def starts_like_picture(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))


def printable(name: str) -> str:
    """Bytes that are not UTF-8, which no table can hold, written as %E9."""
    if name.isascii():
        return name
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def folded(name: str) -> str:
    """The same for names that differ only in case, or in how their accents are stored."""
    return unicodedata.normalize("NFC", name).lower()


def contained(name: str) -> str:
    """A relative path that cannot lead out of the folder it is joined to."""
    parts = printable(name).replace(os.sep, "/").replace("\0", "").split("/")
    return "/".join(part for part in parts if part not in ("", ".", "..")) or "_"
