"""What `--foreground` and `--ignore` say about the values in a mask."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from saliency_core.errors import UsageError

Given = str | int | Iterable[str | int] | None
"""Numbers, ranges such as "10-20" and colours such as "#fa3253": a list, or joined by commas."""
Reading = Literal["binary", "graded", "labels"]
"""What a dataset's greys mean. Its objects are white, or as light as they are salient, or have
numbers."""

_NUMBERS = re.compile(r"(-?[0-9]{1,10})(?:-([0-9]{1,10}))?")
_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


class Values(NamedTuple):
    ranges: tuple[tuple[int, int], ...] = ()
    """The first and last number of each."""
    colours: tuple[int, ...] = ()
    """As 0xRRGGBB."""

    def __bool__(self) -> bool:
        return bool(self.ranges or self.colours)

    @classmethod
    def parse(cls, given: Given, option: str) -> Self:
        if given is None:
            return cls()
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        ranges, colours = set(), set()
        for word in (word.strip() for item in items for word in str(item).split(",")):
            found = _NUMBERS.fullmatch(word)
            if found and int(found[1]) <= int(found[2] or found[1]):
                ranges.add((int(found[1]), int(found[2] or found[1])))
            elif _COLOUR.fullmatch(word):
                colours.add(int(word[1:], 16))
            else:
                raise UsageError(
                    f"{option} takes numbers, ranges and colours, such as 1,10-20,#fa3253, "
                    f"and not {word!r}."
                )
        return cls(tuple(sorted(ranges)), tuple(sorted(colours)))


class Labels(NamedTuple):
    """With no `foreground`, the usual rule decides about the pixels that are not ignored."""

    foreground: Values = Values()
    ignore: Values = Values()
    reading: Reading | None = None
    """How the usual rule takes grey areas. It is chosen once for a dataset."""

    def __bool__(self) -> bool:
        return bool(self.foreground or self.ignore)

    @property
    def named(self) -> tuple[Values, Values]:
        """What the user said, without the reading."""
        return self.foreground, self.ignore

    @classmethod
    def parse(cls, foreground: Given = None, ignore: Given = None) -> Self:
        return cls(Values.parse(foreground, "foreground"), Values.parse(ignore, "ignore"))
