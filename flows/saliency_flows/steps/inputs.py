"""The photos that `predict` was given, as entries that can be listed more than once."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Companion, Entry, with_companion
from saliency_core.inputs.named_files import named_entries
from saliency_core.inputs.names import is_archive
from saliency_core.inputs.sources import Corpus, find_corpus
from saliency_core.io import files, urls
from saliency_core.io.batches import Spread
from saliency_core.ledger.origins import Source

Images = urls.Location | Iterable[urls.Location] | Iterable[Entry]


class Inputs:
    """Raises UsageError if there are no photos."""

    def __init__(self, images: Images, out: str, spread: Spread, root: str | None = None) -> None:
        """`root` is the folder that a list's paths start from, in place of the list's own."""
        if root is not None and not files.is_dir(root):
            raise UsageError(f"There is no folder at {urls.display(root)}.")
        if isinstance(images, str | os.PathLike):
            corpus = find_corpus(images, out)
            if root and corpus.kind != "list":
                raise UsageError("--root says where the paths of a list start, so it needs a list.")
            corpus = replace(corpus, root=root or corpus.root)
            self.source, self._list = Source.of(corpus), lambda: corpus.entries(out, spread)
        else:
            given: list[Any] = list(images)
            if all(isinstance(each, Entry) for each in given):
                self.source, self._list = Source(), lambda: iter(given)
            else:
                # As in a list file here: a name does not change as the list grows.
                folder, paths = root or str(Path.cwd()), [os.fspath(each) for each in given]
                self.source = Source.of(Corpus("list", folder, folder))
                self._list = lambda: named_entries(paths, folder, spread)
        rest = self._list()
        if not (first := list(islice(rest, 2))):
            raise UsageError("There are no photos to predict.")
        self.is_lone_photo = len(first) == 1 and not is_archive(urls.basename(first[0].url))
        self._begun: Iterator[Entry] | None = chain(first, rest)

    def entries(self, companion: Companion | None) -> Iterator[Entry]:
        """The first call goes on with the listing that was begun, for a remote one is costly."""
        entries, self._begun = self._begun or self._list(), None
        return (with_companion(x, companion) for x in entries) if companion else entries
