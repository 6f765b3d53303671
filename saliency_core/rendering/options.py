"""Which pictures `predict` writes, and how."""

import hashlib
import re
from fractions import Fraction
from typing import Annotated, Any, Literal, get_args

from PIL import ImageColor
from pydantic import Field, field_validator, model_validator

from saliency_core.io.settings import Settings, validate

Kind = Literal["map", "mask", "cutout", "crop"]
KINDS: tuple[Kind, ...] = get_args(Kind)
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


class OutputOptions(Settings):
    save: tuple[Kind, ...] = ("map",)
    format: Literal["png", "jpg", "webp"] | None = None
    """By default crops are JPEG and the rest PNG."""
    max_size: Annotated[int, Field(ge=1, strict=True)] | None = None
    """The longer side of every picture, at most."""
    background: str | None = None
    """The colour behind a cut-out, which is transparent without one."""
    aspect: str = "1:1"
    min_share: float = Field(default=0, ge=0, le=1)
    min_confidence: float = Field(default=0, ge=0, le=1)

    @property
    def digest(self) -> str:
        """An option that is added later counts only where it is used, so no folder is redone."""
        unused = {
            name
            for name, field in type(self).model_fields.items()
            if name not in _FIRST_OPTIONS and getattr(self, name) == field.default
        }
        return hashlib.sha256(self.model_dump_json(exclude=unused).encode()).hexdigest()[:16]

    @property
    def ratio(self) -> Fraction:
        """The crop's width over its height."""
        return Fraction(self.aspect.replace(":", "/"))

    def suffix(self, kind: Kind) -> str:
        if kind in ("map", "mask"):  # These are data, and JPEG would change their values.
            return "webp" if self.format == "webp" else "png"
        return self.format or ("jpg" if kind == "crop" else "png")

    @field_validator("save", mode="before")
    @classmethod
    def _read_save(cls, value: Any) -> tuple[str, ...]:
        listed = value if isinstance(value, list | tuple) else [value]
        words = {word.strip().lower() for item in listed for word in str(item).split(",")} - {""}
        if not words or not words <= set(KINDS):
            given = ", ".join(sorted(words - set(KINDS))) or "an empty list"
            raise ValueError(f"choose among {', '.join(KINDS)}, not {given}")
        return tuple(kind for kind in KINDS if kind in words)

    @field_validator("format", mode="before")
    @classmethod
    def _read_format(cls, value: Any) -> Any:
        return value.lower().lstrip(".").replace("jpeg", "jpg") if isinstance(value, str) else value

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
    def _read_aspect(cls, value: Any) -> str:
        found = _ASPECT.fullmatch(str(value).strip())
        width, height = map(Fraction, found.groups("1")) if found else (Fraction(0), Fraction(0))
        if not width or not height:
            raise ValueError(f"{value!r} is not a width and a height such as 16:9")
        return "{}:{}".format(*(width / height).as_integer_ratio())

    @model_validator(mode="after")
    def _check_combination(self) -> "OutputOptions":
        if self.background and "cutout" not in self.save:
            raise ValueError("a background goes behind cut-outs, so add cutout to save")
        if self.format == "jpg" and "cutout" in self.save and not self.background:
            raise ValueError("JPEG has no transparency, so give a background or choose png or webp")
        if self.format == "jpg" and not {"cutout", "crop"} & set(self.save):
            raise ValueError("maps and masks are stored without loss, so choose png or webp")
        return self


def output_options(**given: Any) -> OutputOptions:
    """Options from keywords, where None means the default. Raises UsageError."""
    chosen = {name: value for name, value in given.items() if value is not None}
    return validate(chosen, OutputOptions, "Wrong output options")
