"""Which pictures `predict` writes, and how."""

import hashlib
import math
import re
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, get_args

from PIL import ImageColor
from pydantic import Field, StrictInt, field_validator, model_validator

from saliency_core.io.settings import Settings, validate

Kind = Literal["map", "mask", "cutout", "crop", "crop-mask", "photo"]
KINDS: tuple[Kind, ...] = get_args(Kind)
DRAWN: tuple[Kind, ...] = KINDS[:-1]
"""The kinds that are made from a prediction. The photo is only carried over."""
_FIRST_OPTIONS = (
    "save",
    "format",
    "max_size",
    "background",
    "aspect",
    "min_share",
    "min_confidence",
)
_NUMBER = r"(\d{1,6}(?:\.\d{1,20})?)"
_ASPECT = re.compile(rf"{_NUMBER}(?:\s*[:x/×]\s*{_NUMBER})?", re.IGNORECASE)
_EXACT_SIZE = re.compile(r"([0-9]{1,9})\s*[x×]\s*([0-9]{1,9})", re.IGNORECASE)
_LARGEST_SIDE = 16_000
_BLOCK, _BLOCKS_FROM = 8, 256


class Shape(NamedTuple):
    name: str
    """Such as 16:9."""
    ratio: Fraction
    """Width over height."""
    size: tuple[int, int] | None
    """The width and height that `size` gives it."""

    @property
    def label(self) -> str:
        """For the name of a folder, a member or a column."""
        return self.name.replace(":", "x")


class OutputOptions(Settings):
    save: tuple[Kind, ...] = ("map",)
    """Empty for the table alone."""
    format: Literal["png", "jpg", "webp"] | None = None
    """By default crops are JPEG and the rest PNG."""
    max_size: Annotated[int, Field(ge=1, strict=True)] | None = None
    """The longer side of every picture, at most."""
    background: str | None = None
    """The colour behind a cut-out, which is transparent without one."""
    aspect: str | None = None
    """Shapes, with commas. By default crops are square, and a trimmed cut-out has its own shape."""
    min_share: float = Field(default=0, ge=0, le=1)
    min_confidence: float = Field(default=0, ge=0, le=1)
    nearest_aspect: bool = False
    size: StrictInt | str | None = None
    """Crops and trimmed cut-outs have about the square of this many pixels, or exactly WxH."""
    trim: Annotated[float, Field(ge=0, le=1)] | None = None
    """The margin around a cut-out's subject, as a share of the subject's longer side."""
    where: str | None = None
    """SQL over a photo's row. Only photos that match get pictures."""
    objects: Literal["all", "largest"] = "all"
    """Which objects masks, cut-outs and crops keep."""
    copy_fields: tuple[str, ...] = ()
    """The fields of the source that become columns of the table."""

    @property
    def digest(self) -> str:
        """An option that is added later counts only where it is used, so no folder is redone."""
        unused = {
            name
            for name, field in type(self).model_fields.items()
            if name not in _FIRST_OPTIONS and getattr(self, name) == field.default
        }
        meant = self.model_copy(update={"aspect": "1:1"} if self._square_anyway else {})
        return hashlib.sha256(meant.model_dump_json(exclude=unused).encode()).hexdigest()[:16]

    @property
    def _square_anyway(self) -> bool:
        return self.aspect is None and self.trim is None

    @property
    def drawn(self) -> list[Kind]:
        """What `save` lists, but for the photo."""
        return [kind for kind in self.save if kind in DRAWN]

    @property
    def exact_size(self) -> tuple[int, int] | None:
        if not isinstance(self.size, str):
            return None
        width, height = map(int, self.size.split("x"))
        return width, height

    @property
    def shapes(self) -> list[Shape]:
        if exact := self.exact_size:
            return [Shape(self.aspect or _name(Fraction(*exact)), Fraction(*exact), exact)]
        shapes = []
        for name in (self.aspect or "1:1").split(","):
            size = self.size_of(ratio := _ratio(name))
            shapes.append(Shape(name, Fraction(*size) if size else ratio, size))
        return shapes

    @property
    def shapes_digest(self) -> str:
        """While it stays the same, so does all that a row measures."""
        decisive = self.shapes, self.nearest_aspect, *[self.objects] * (self.objects != "all")
        return hashlib.sha256(repr(decisive).encode()).hexdigest()[:8]

    def shapes_for(self, width: int, height: int) -> list[Shape]:
        """Those that a photo gets."""
        if not self.nearest_aspect:
            return self.shapes
        return [min(self.shapes, key=lambda x: abs(math.log(x.ratio * height / width)))]

    def size_of(self, ratio: Fraction) -> tuple[int, int] | None:
        """Image models want sides in whole blocks, so a `size` of whole blocks gives them."""
        if not isinstance(self.size, int):
            return self.exact_size
        step = _BLOCK if self.size % _BLOCK == 0 and self.size >= _BLOCKS_FROM else 1
        width, height = (max(1, round(self.size * x**0.5 / step)) for x in (ratio, 1 / ratio))
        return width * step, height * step

    def has_shape(self, kind: Kind) -> bool:
        if kind == "cutout":
            return self.trim is not None and bool(self.aspect or self.exact_size)
        return kind in ("crop", "crop-mask")

    def suffix(self, kind: Kind) -> str:
        # These are data, and JPEG would change their values.
        if kind in ("map", "mask", "crop-mask"):
            return "webp" if self.format == "webp" else "png"
        return self.format or ("jpg" if kind == "crop" else "png")

    @field_validator("save", mode="before")
    @classmethod
    def _read_save(cls, value: Any) -> tuple[str, ...]:
        words = {word.lower().replace("_", "-") for word in _words(value)}
        if words == {"none"} or value in ((), []):
            return ()
        if not words or not words <= set(KINDS):
            given = ", ".join(sorted(words - set(KINDS))) or "an empty list"
            raise ValueError(f"choose none alone, or among {', '.join(KINDS)}, not {given}")
        return tuple(kind for kind in KINDS if kind in words)

    @field_validator("format", mode="before")
    @classmethod
    def _read_format(cls, value: Any) -> Any:
        return value.lower().lstrip(".").replace("jpeg", "jpg") if isinstance(value, str) else value

    @field_validator("size", mode="before")
    @classmethod
    def _read_size(cls, value: Any) -> int | str | None:
        if value is None:
            return None
        exact = _EXACT_SIZE.fullmatch(text := str(value).strip())
        sides = [*map(int, exact.groups())] if exact else [int(text)] if text.isdecimal() else [0]
        if not all(1 <= side <= _LARGEST_SIDE for side in sides):
            raise ValueError(f"give N or WxH, such as 512 or 1080x1350, up to {_LARGEST_SIDE}")
        return "{}x{}".format(*sides) if exact else sides[0]

    @field_validator("copy_fields", mode="before")
    @classmethod
    def _read_fields(cls, value: Any) -> tuple[str, ...]:
        return tuple(dict.fromkeys(word.removeprefix("source.") for word in _words(value or ())))

    @field_validator("background")
    @classmethod
    def _read_background(cls, value: str | None) -> str | None:
        if value is None or value.lower() in ("transparent", "none"):
            return None
        # A shell takes an unquoted # for a comment, so users leave it out.
        spelling = f"#{value}" if re.fullmatch(r"[0-9a-fA-F]{6}", value) else value
        try:
            colour = ImageColor.getrgb(spelling)
        except ValueError:
            raise ValueError(f"{value!r} is not a colour such as white or #e0e0e0") from None
        if colour[3:] not in ((), (255,)) or max(colour) > 255:
            raise ValueError(f"{value!r} is not an opaque colour")
        return "#" + bytes(colour[:3]).hex()

    @field_validator("aspect", mode="before")
    @classmethod
    def _read_aspect(cls, value: Any) -> str | None:
        if value is None:
            return None
        names: dict[Fraction, str] = {}
        for word in _words(value) or [""]:
            found = _ASPECT.fullmatch(word)
            if not found or not all(map(Fraction, found.groups("1"))):
                raise ValueError(f"{word!r} is not a width and a height such as 16:9")
            name = ":".join(found.groups("1"))
            names.setdefault(_ratio(name), name)
        if len(names) > 1:  # as they were spelt, for they name folders
            return ",".join(names.values())
        return _name(next(iter(names)))

    @model_validator(mode="after")
    def _check_combination(self) -> "OutputOptions":
        if self.background and "cutout" not in self.save:
            raise ValueError("a background goes behind cut-outs, so add cutout to save")
        if self.format == "jpg" and "cutout" in self.save and not self.background:
            raise ValueError("JPEG has no transparency, so give a background or choose png or webp")
        if self.format == "jpg" and not {"cutout", "crop"} & set(self.save):
            raise ValueError("maps and masks are stored without loss, so choose png or webp")
        if self.trim is not None and "cutout" not in self.save:
            raise ValueError("only cut-outs are trimmed, so add cutout to save")
        if self.size and not {"crop", "crop-mask"} & set(self.save) and self.trim is None:
            raise ValueError("size is for crops and trimmed cut-outs; max-size shrinks the others")
        if (exact := self.exact_size) and self.aspect not in (None, _name(Fraction(*exact))):
            raise ValueError(f"the size {self.size} sets the shape, so leave out aspect")
        if self.max_size and "photo" in self.save and {"map", "mask"} & set(self.save):
            raise ValueError("the photo is carried over unchanged, so max-size would not line up")
        if self.nearest_aspect and self.aspect is None:
            raise ValueError("list the shapes to choose from in aspect, such as 1:1,4:3,3:4")
        return self


def _words(value: Any) -> list[str]:
    listed = value if isinstance(value, list | tuple) else [value]
    return [word.strip() for item in listed for word in str(item).split(",") if word.strip()]


def column_of(kind: Kind) -> str:
    """What a kind is called among columns and members."""
    return kind.replace("-", "_")


def _name(ratio: Fraction) -> str:
    return "{}:{}".format(*ratio.as_integer_ratio())


def _ratio(name: str) -> Fraction:
    width, height = map(Fraction, name.split(":"))
    return width / height


def output_options(**given: Any) -> OutputOptions:
    """Options from keywords, where None means the default. Raises UsageError."""
    chosen = {name: value for name, value in given.items() if value is not None}
    return validate(chosen, OutputOptions, "Wrong output options")
