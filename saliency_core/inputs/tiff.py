"""The TIFFs that Pillow refuses or gets wrong, read by tifffile."""

import logging
import math
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from saliency_core.errors import PictureError
from saliency_core.inputs.depth import to_eight_bits

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_TAG = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB, _ICC_LAB = (
    0,
    1,
    2,
    3,
    5,
    6,
    8,
    9,
)
_COLOUR_MODES = {_RGB: "RGB", _CMYK: "CMYK", _YCBCR: "YCbCr", _LAB: "LAB", _ICC_LAB: "LAB"}
_PREMULTIPLIED, _STRAIGHT = 1, 2
_JPEG = (6, 7)
_MOST_SAMPLES = 1 << 30

# It logs what it finds odd in a file. What matters of that reaches the photo's row.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def suits_pillow(tags: Any) -> bool:
    """Whether Pillow gives the right pixels for a TIFF with these tags, if it gives any."""
    bits = tags.get(_TAG.BitsPerSample, (1,))[0]
    colours = tags.get(_TAG.PhotometricInterpretation)
    return (
        not tags.get(_TAG.NewSubfileType, 0) & 1
        and (colours is not None or bits == 1)
        and tags.get(_TAG.SampleFormat, (1,))[0] == 1
        and (tags.get(_TAG.PlanarConfiguration, 1) == 1 or tags.get(_TAG.SamplesPerPixel, 1) == 1)
        and (bits <= 8 or (bits == 16 and colours in (_RGB, _CMYK)))
        and (colours != _PALETTE or max(tags[_TAG.ColorMap]) > 255)
    )


def refuse_raw(tags: Any, head: bytes) -> None:
    """Raw files are TIFFs whose first picture is only a preview."""
    is_preview = tags.get(_TAG.NewSubfileType) == 1 and _TAG.SubIFDs in tags
    if is_preview or _TAG.DNGVersion in tags or head[8:11] == b"CR\x02":
        raise PictureError("Unsupported format: a camera raw file. Export it as JPEG or TIFF.")


class Tiff:
    """The first page that is no thumbnail. Only its header is read at first."""

    def __init__(self, file: IO[bytes]) -> None:
        import tifffile

        file.seek(0)
        head = file.read(16)
        file.seek(0)
        pages: Any = tifffile.TiffFile(file, name="photo").pages
        if not pages:
            raise ValueError("the TIFF header cannot be read")
        refuse_raw({tag.code: tag.value for tag in pages.first.tags}, head)
        self._page = next((page for page in pages if not page.is_reduced), pages.first)
        self.size = (self._page.imagewidth, self._page.imagelength)
        self.orientation = int(self._page.tags.valueof(_TAG.Orientation, 1))
        if _TAG.PhotometricInterpretation not in self._page.tags and self._page.bitspersample != 1:
            self._page.photometric = _BLACK_IS_ZERO  # Both libraries would guess a negative.
        if not all(self.size):
            raise ValueError("the TIFF header cannot be read")

    def samples(self) -> np.ndarray:
        """Height x width x samples, as stored."""
        page = self._page
        if max(page.size, math.prod(page.chunks)) > _MOST_SAMPLES:
            raise PictureError(f"Too large: a TIFF can have {_MOST_SAMPLES:,} samples.")
        # tifffile would fill in what is missing with zeros.
        ends = [sum(part) for part in zip(page.dataoffsets, page.databytecounts, strict=True)]
        if len(ends) < math.prod(page.chunked) or not 0 < max(ends) <= page.parent.filehandle.size:
            raise ValueError("the TIFF ends before its last pixels")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)

    def picture(self) -> Image.Image:
        """Grey keeps its values, whatever their type. All else gets 8 bits a sample."""
        page = self._page
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _PALETTE, *_COLOUR_MODES):
            kind = getattr(page.photometric, "name", page.photometric)
            raise PictureError(f"Unsupported format: a TIFF with colours of the kind {kind}.")
        samples = self.samples()
        extras = list(page.extrasamples)
        kind = next((each for each in extras if each in (_PREMULTIPLIED, _STRAIGHT)), None)
        picture = self._colours(samples, bool(kind))
        if kind:
            alpha = self._bytes(samples[..., extras.index(kind) - len(extras)])
            if picture.mode.startswith(("I", "F")):
                picture = Image.fromarray(self._bytes(np.asarray(picture)))
            bands = [*picture.convert("RGB").split(), Image.fromarray(alpha)]
            picture = Image.merge("RGBa" if kind == _PREMULTIPLIED else "RGBA", bands)
            picture = picture.convert("RGBA")
        picture.format = "TIFF"
        picture.info["icc_profile"] = page.tags.valueof(_TAG.InterColorProfile)
        picture.info["deep_colour"] = samples.itemsize > 1 and self._is_rgb(bool(kind))
        if _TAG.XResolution in page.tags and page.resolutionunit in (2, 3):
            picture.info["dpi"] = page.get_resolution("inch")
        return picture

    def _is_rgb(self, has_alpha: bool) -> bool:
        """Scientific programs call any number of bands grey."""
        page = self._page
        return page.photometric in (_RGB, _BLACK_IS_ZERO) and page.samplesperpixel - has_alpha >= 3

    def _colours(self, samples: np.ndarray, has_alpha: bool) -> Image.Image:
        page, first = self._page, samples[..., 0]
        mode = _COLOUR_MODES.get(page.photometric)
        if self._is_rgb(has_alpha) or (mode == "YCbCr" and page.compression in _JPEG):
            mode = "RGB"
        if mode:
            values = self._bytes(samples[..., : Image.getmodebands(mode)])
            if page.photometric == _ICC_LAB:
                values = values ^ np.array([0, 128, 128], np.uint8)
            picture = Image.frombytes(mode, self.size, np.ascontiguousarray(values).data)
            return picture if mode in ("RGB", "CMYK") else picture.convert("RGB")
        if page.photometric == _PALETTE:
            # Some programs write 8 bits into the palette's 16.
            palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
            if first.itemsize > 1:
                return Image.fromarray(palette[first])
            picture = Image.fromarray(first.astype(np.uint8))
            picture.putpalette(palette.tobytes())
            return picture
        if page.bitspersample < 8:
            first = self._bytes(first)
        if page.photometric == _WHITE_IS_ZERO:
            if first.dtype.kind == "u":
                first = 2 ** max(8, page.bitspersample) - 1 - first
            else:
                first = max(1, np.nanmax(first)) - first.astype(np.float32)
        if first.dtype not in (np.uint8, np.uint16):
            fits = first.dtype.kind in "iu" and -(2**31) <= first.min() <= first.max() < 2**31
            first = first.astype(np.int32 if fits else np.float32)
        return Image.fromarray(first)

    def _bytes(self, values: np.ndarray) -> np.ndarray:
        bits = self._page.bitspersample
        if values.dtype.kind not in "uib" or not isinstance(bits, int):
            return to_eight_bits(values)
        if values.dtype.kind == "i":
            values, bits = values.clip(0), bits - 1
        if bits < 8:
            return values.astype(np.uint8) * np.uint8(255 // (2**bits - 1))
        return values if bits == 8 else (values >> (bits - 8)).astype(np.uint8)
