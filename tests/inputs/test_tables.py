"""Lists and tables of metadata are read by one reader."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from saliency_core.errors import UsageError
from saliency_core.inputs.datasets import Pictures
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.lists import read_list
from saliency_core.inputs.metadata import Metadata

NAMES = ["007", "008"]
MASKS = Pictures((name, Entry(f"{name}.png", name, 1, "")) for name in NAMES)
SAVED = {
    "plain": "file,camera\n007.jpg,A\n008.jpg,B\n",
    "titles": "Shoot of May,\n,\nfile,camera\n007.jpg,A\n008.jpg,B\n",
    "sep=": "sep=;\r\nfile;camera;note\r\n007.jpg;A;a,b,c,d\r\n008.jpg;B;\r\n",
    "sep=|": "sep=|\nfile|camera\n007.jpg|A\n008.jpg|B\n",
    "capitals": "FILE\tCamera\n007.jpg\tA\n\n008.jpg\tB",
    "a cell of two lines": 'file, camera, note\n007.jpg, A, "a\nb"\n008.jpg, B,\n',
}


def cameras(table, column="camera"):
    found = Metadata(table, column, MASKS)
    return [found[name] for name in NAMES]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAVED)
def test_a_table_means_the_same_however_it_is_saved(tmp_path, form, encoding):
    (table := tmp_path / "t.csv").write_bytes(SAVED[form].encode(encoding))
    assert list(read_list(str(table))) == ["007.jpg", "008.jpg"]
    assert cameras(table) == ["A", "B"]


@pytest.mark.parametrize("last", ["a cat", '"a cat"'])
def test_an_unclosed_quote_is_refused_with_its_line(tmp_path, last):
    text = f'Title\nfile,camera,note\n007.jpg,A,"Best day\n008.jpg,B,{last}\n'
    (table := tmp_path / "t.csv").write_text(text)
    for read in (cameras, lambda table: list(read_list(str(table)))):
        with pytest.raises(UsageError, match="line 3 has a quote that is not closed"):
            read(table)


def test_integer_ids_find_padded_names_and_other_numbers_do_not(tmp_path):
    (table := tmp_path / "t.csv").write_text("class,image_id,camera\n8,7,A\n7,8.0,B\n")
    assert cameras(table) == ["A", "B"]
    (table := tmp_path / "t.jsonl").write_text('{"id": 8, "camera": "B"}\n')
    assert cameras(table) == [None, "B"]


def test_hive_partitions_are_columns(tmp_path):
    for name, folder in zip(NAMES, ("a%2Fb", "__HIVE_DEFAULT_PARTITION__"), strict=True):
        (place := tmp_path / "year=1" / f"camera={folder}").mkdir(parents=True)
        pq.write_table(pa.table({"name": [name]}), place / "0.parquet")
    assert cameras(tmp_path) == ["a/b", None]
    assert cameras(tmp_path, "year") == ["1", "1"]
