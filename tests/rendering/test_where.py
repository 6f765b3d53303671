import pytest

from saliency_core.errors import UsageError
from saliency_core.rendering.where import check_where


@pytest.mark.parametrize(
    "changing",
    [
        "current_date",
        "CURRENT_TIMESTAMP",
        "localtimestamp",
        "get_current_time()",
        "transaction_timestamp()",
        "ago(INTERVAL 1 DAY)",
        "age(TIMESTAMP '2020-01-01')",
        "random()",
        "uuid()",
        "version()",
    ],
)
def test_what_changes_between_runs_is_refused(changing):
    with pytest.raises(UsageError, match="every run must choose alike"):
        check_where(f"path < ({changing})::VARCHAR")


@pytest.mark.parametrize(
    "steady",
    [
        "md5_number(path) % 10 = 0",
        "hash(path) % 10 = 0",
        "split_part(path, '/', 1) = 'user'",
        "list_sum([x.area FOR x IN object_boxes]) > 5",
        "nullif(objects, 0) > 1 AND path LIKE '%now%'",
    ],
)
def test_what_depends_on_the_row_alone_is_accepted(steady):
    assert check_where(steady)
