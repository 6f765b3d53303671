"""Which inputs `predict` must work on, given the corpus and what earlier runs left."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum

from saliency_core.errors import UsageError
from saliency_core.inputs.content import sighting
from saliency_core.inputs.names import OUTPUT_FOLDERS, OUTPUT_MARKER
from saliency_core.inputs.sources import Entry
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.diskmap import DiskMap
from saliency_core.io.lease import Lease, state_url
from saliency_core.io.markers import Markers
from saliency_core.ledger.ownership import remove_outputs, settle_claims
from saliency_core.ledger.progress import Progress
from saliency_core.ledger.records import ROWS_FOLDER, Record, Task
from saliency_core.rendering.naming import Stems
from saliency_core.rendering.options import OutputOptions


class OnModelChange(StrEnum):
    refuse = "refuse"
    keep = "keep"
    redo = "redo"


class Plan:
    """A corpus held against an output folder. It lives on disk, so any size of corpus fits."""

    def __init__(
        self,
        entries: Iterable[Entry],
        lease: Lease,
        *,
        model: str,
        options: OutputOptions,
        on_model_change: OnModelChange = OnModelChange.refuse,
        prune: bool = False,
    ) -> None:
        self.out = lease.folder
        self.model = model
        self.progress = Progress(stage="predict", method=model)
        self.pending_bytes = {False: 0, True: 0}
        """Of loose photos, and of tars."""
        self.untried = 0
        """How many pending inputs are more than a failure to be tried again."""
        self.known_causes: Counter[str] = Counter()
        """Why the others failed, less the details."""
        self._markers = Markers(state_url(self.out, "markers"), lease)
        self._listed = DiskMap()
        self._listed.update((entry.name, entry[1:]) for entry in entries)
        self._pending = {False: DiskMap(), True: DiskMap()}
        if on_model_change == OnModelChange.refuse:
            self._refuse_other_model()
        settle_claims(self.out, self._markers)
        self.absent = sum(1 for _ in self._absent())
        """How many inputs of earlier runs are not in the corpus now."""
        if prune:
            self._prune()
        self._find_pending(options, keep=on_model_change == OnModelChange.keep)

    def tasks(self, tars: bool) -> Iterator[Task]:
        for name, (stem, reusable) in self._pending[tars].items():
            yield Task(self.entry(name), self.record(name) or Record(stem), reusable)

    def entry(self, name: str) -> Entry:
        return Entry(name, *self._listed.get(name))

    def urls(self, names: set[str]) -> dict[str, str]:
        return {name: self.entry(name).url for name in names if name in self._listed}

    def record(self, name: str) -> Record | None:
        fields = self._markers.get(name)
        return fields and Record(**fields)

    def records(self) -> Iterator[tuple[Entry, Record]]:
        """Each input of the corpus that has been worked on, by name."""
        for name, fields in self._markers.items():
            if listed := self._listed.get(name):
                yield Entry(name, *listed), Record(**fields)

    def commit(self, records: dict[str, Record]) -> None:
        changed = {name: new for name, new in records.items() if new != self.record(name)}
        self._markers.commit({name: vars(record) for name, record in changed.items()})
        for name, record in records.items():
            self._count(name, record)
            self._count_pending(self.entry(name), -1)

    def tidy(self) -> None:
        """After the work: merge markers, and delete what killed workers left half written."""
        self._markers.merge()
        if urls.is_local(self.out) and any(self._pending.values()):
            self._sweep()

    def _refuse_other_model(self) -> None:
        other, used = None, False
        for name, fields in self._markers.items():
            if fields["model"] == self.model:
                used = True
            elif fields["model"] and not fields["error"]:
                other = fields["model"]
                if name in self._listed:
                    used = False
                    break
        if other and not used:
            raise UsageError(
                f"{urls.display(self.out)} holds results of the model {other}, not {self.model}. "
                "Give --on-model-change keep or redo, or another --out."
            )

    def _absent(self) -> Iterator[tuple[str, dict]]:
        return (item for item in self._markers.items() if item[0] not in self._listed)

    def _prune(self) -> None:
        for batch in batched(self._absent(), 2000):
            outputs = (fields["outputs"] for _, fields in batch)
            list(overlapped(lambda each: remove_outputs(self.out, each), outputs, self.out))
            self._markers.commit({name: None for name, _ in batch})
            for folder in {path.rpartition("/")[0] for _, old in batch for path in old["outputs"]}:
                files.remove_empty(urls.join(self.out, folder), up_to=self.out)

    def _find_pending(self, options: OutputOptions, keep: bool) -> None:
        present = self._sweep()
        folders = [OUTPUT_FOLDERS[kind] for kind in (*options.save, "tar")]
        asked = tuple(f"{folder}/" for folder in (*folders, ROWS_FOLDER))
        options_digest = options.digest
        stems = None
        for name, listed in self._listed.items():
            entry, record = Entry(name, *listed), self.record(name)
            if record is None:
                if stems is None:
                    stems = Stems(fields["stem"] for _, fields in self._markers.items())
                record = Record(stems.assign(name))
            reusable = (
                record.options == options_digest
                and (keep or record.model == self.model)
                and all(path in present for path in record.outputs if path.startswith(asked))
            )
            unchanged = entry.stamp and record.sighting == sighting(entry)
            failures = record.failures(name)
            if reusable and unchanged and not failures:
                self._count(name, record)
            else:
                self._pending[entry.is_tar].set(name, [record.stem, reusable])
                self._count_pending(entry, 1)
                self.untried += not failures
                self.known_causes.update(cause.partition(":")[0] for _, cause in failures)
                self.pending_bytes[entry.is_tar] += entry.size

    def _sweep(self) -> DiskMap:
        """The outputs that are there. Half-written files are deleted on the way."""
        present = DiskMap()
        for folder in (*OUTPUT_FOLDERS.values(), OUTPUT_MARKER, "results"):
            for found in listing.list_tree(urls.join(self.out, folder)):
                if files.is_partial(found.name.rpartition("/")[2]):
                    files.remove(found.url)
                elif found.size:
                    present.set(f"{folder}/{found.name}", True)
        files.remove_partials(self.out)
        return present

    def _count(self, name: str, record: Record) -> None:
        self.progress.done += 0 if record.error else record.succeeded
        self.progress.failed += len(record.failures(name))

    def _count_pending(self, entry: Entry, change: int) -> None:
        if entry.is_tar:
            self.progress.tars_left += change
        else:
            self.progress.left += change
