import pyarrow.parquet as pq
import pytest

from pictures import write_files
from saliency_core.errors import UsageError
from saliency_core.inputs.lists import read_list
from services import saliency

NAMES = ["cup.jpg", "café – œuf.jpg"]
MANY = [f"{number}.jpg" for number in range(20_000)]


@pytest.mark.parametrize(
    ("name", "encoding", "mark"), [("a.csv", "cp1252", ";"), ("a.txt", "utf-16", "\t")]
)
def test_the_command_reads_what_excel_saves(tmp_path, name, encoding, mark):
    text = f"path{mark}note\r\n" + "".join(f"{each}{mark}thé\r\n" for each in NAMES)
    write_files(tmp_path, NAMES)
    (tmp_path / name).write_bytes(text.encode(encoding))
    saliency("predict", tmp_path / name, "--out", tmp_path / "out", "--model", "hs")
    rows = pq.read_table(tmp_path / "out" / "results").to_pylist()
    assert {row["path"]: row["status"] for row in rows} == dict.fromkeys(NAMES, "ok")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_first_accent_may_come_late(tmp_path, encoding, newline):
    text = "\ufeff" * (encoding == "utf-16-be") + newline.join(MANY + NAMES)
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert list(read_list(str(tmp_path / "a.txt"))) == MANY + NAMES


def test_a_list_in_two_encodings_says_so(tmp_path):
    text = "\n".join(NAMES + MANY) + "\n"
    (tmp_path / "a.txt").write_bytes(text.encode() + text.encode("cp1252"))
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        list(read_list(str(tmp_path / "a.txt")))
