"""Copy the most doubtful photos of an output folder, with their masks, into a dataset."""

from contextlib import closing

from saliency_core.io import urls
from saliency_core.ledger.archive_rows import StoredRows
from saliency_core.ledger.database import Database
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.locating import Locator, last_urls
from saliency_core.rendering.results import require_results
from saliency_core.reports.review import Review, check_review, write_review
from saliency_flows.cluster.children import scratch_folder


def review(
    folder: urls.Location,
    out: urls.Location,
    *,
    count: int,
    where: str | None = None,
    root: urls.Location | None = None,
) -> Review:
    """It writes nothing into `folder`, and runs no model."""
    folder, dataset = urls.absolute(folder), urls.absolute(out)
    check_review(folder, dataset, where)
    require_results(folder)
    with scratch_folder() as scratch, closing(Database(scratch)) as db:
        corpus = None if root is None else urls.absolute(root)
        locate = Locator(Ledger(folder, db), StoredRows(folder, db), last_urls(folder, corpus))
        return write_review(folder, dataset, count, where, locate)
