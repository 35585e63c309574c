"""Tests of delimited table parsing and of the table reader."""

import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phonoprobe.corpora.reader_registry import read_manifest
from phonoprobe.errors import UserError
from phonoprobe.io import text_files
from phonoprobe.io.text_files import read_delimited_table

CANONICAL_TABLE = (
    "audio,speaker,text,gender,age\n"
    "my clips/é.wav,007,see it,female,25\n"
    "my clips/b.wav,007,tea,female,25\n"
    "my clips/c.wav,7,NA,male,61\n"
)
TABLE_VARIANTS = {
    "semicolons": CANONICAL_TABLE.replace(",", ";"),
    "tabs": CANONICAL_TABLE.replace(",", "\t"),
    "spaces": CANONICAL_TABLE.replace(",", " , "),
    "crlf": CANONICAL_TABLE.replace("\n", "\r\n"),
    "cr": CANONICAL_TABLE.replace("\n", "\r"),
    "bom": CANONICAL_TABLE.encode("utf-8-sig"),
    "utf-16": CANONICAL_TABLE.replace(",", "\t").encode("utf-16"),
    "title": 'Audio, by "speaker\n\n' + CANONICAL_TABLE,
    "empty rows": CANONICAL_TABLE.replace("\n", "\n,,,,\n\n"),
    "empty columns": CANONICAL_TABLE.replace("\n", ",,\n"),
    "header case": CANONICAL_TABLE.replace(
        "audio,speaker,text,gender", "Audio,SPEAKER,Text,Gender"
    ),
    "transcript": CANONICAL_TABLE.replace("text", "Transcript"),
    "header twice": CANONICAL_TABLE + CANONICAL_TABLE.splitlines()[0],
    "genders": CANONICAL_TABLE.replace("it,female", "it,F").replace("tea,female", "tea,Female"),
    "full-width digits": CANONICAL_TABLE.replace("it,female,25", "it,Female.,２５"),
    "label in one row": CANONICAL_TABLE.replace("tea,female,25", "tea,,N/A"),
    "decimal age": CANONICAL_TABLE.replace("it,female,25", "it,female,25.0"),
    "backslashes": CANONICAL_TABLE.replace("/", "\\"),
    "path case": CANONICAL_TABLE.replace("my clips/b.wav", "./My Clips/B.WAV"),
    "decomposed": unicodedata.normalize("NFD", CANONICAL_TABLE),
    "row index": "".join(
        f"{n or ''},{line}\n" for n, line in enumerate(CANONICAL_TABLE.splitlines())
    ),
}


def write_table(directory, content):
    path = directory / "t.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_reader_accepts_format_variants(variant, tmp_path):
    paths = [tmp_path / "my clips" / f"{name}.wav" for name in "ébc"]
    paths[0].parent.mkdir()
    for path in paths:
        path.touch()
    manifest = read_manifest(write_table(tmp_path, TABLE_VARIANTS[variant]))
    assert manifest.utterances.audio.tolist() == list(map(str, paths))
    assert manifest.utterances.text.tolist() == ["see it", "tea", "NA"]
    assert manifest.speakers.to_dict("list") == {
        "speaker": ["007", "7"],
        "gender": ["female", "male"],
        "age": ["25", "61"],
    }


@given(
    st.lists(st.tuples(*[st.text('ab1 ,;"\n=é', min_size=1).map("x{}y".format)] * 2), max_size=4),
    st.sampled_from(",;\t"),
)
def test_read_delimited_table_round_trips_cells(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("A", "B"), *rows])
    table = read_delimited_table(
        write_table(tmp_path_factory.mktemp("t"), text.getvalue()), ["a", "b"]
    )
    assert list(table.itertuples(name=None)) == [(n, *row) for n, row in enumerate(rows, 2)]


def test_read_delimited_table_keeps_unbalanced_quotes_in_tsv(tmp_path):
    table = read_delimited_table(write_table(tmp_path, 'a\tb\n1\t"open\n2\tshut"\n'), ["a", "b"])
    assert table.b.tolist() == ['"open', 'shut"']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column audio, speaker"),
        ("audio,speaker\n", "no utterances"),
        ("audio;who\na;b", "no column speaker"),
        ("audio,speaker,Speaker\na,b,c", "row 1: two columns are named 'speaker'"),
        ("title\naudio,speaker,text\n\na,b,well, no", "row 4: more cells"),
        ('audio,speaker,text\na,b,c\nd,e,"open\nf,g,h', "row 3 has a quotation mark"),
        ('audio,speaker,text\na,b,"open\nd,e,f\ng,h,shut"', "row 2 has a quotation mark"),
        ("audio,speaker\né,b".encode("cp1252"), "line 2 is not UTF-8"),
        ("audio;speaker;start;end\na;b;0.5;1,234", "row 2: start and end must be seconds"),
        ("id,audio,speaker\n1,a,b\n2,a,c", r"row 3: '.*a' is repeated from t.csv, row 2"),
    ],
)
def test_table_reader_reports_error_location(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_manifest(write_table(tmp_path, content))


def test_table_reader_reports_all_errors(tmp_path):
    table = "Title\nid,audio,speaker,sex,start,end\n1,a,s,f\n\n2,b,S,m\n1,c,t\n3,d,\n4,e,t,,2,1"
    with pytest.raises(UserError) as error:
        read_manifest(write_table(tmp_path, table))
    for message in (
        "'s' has sex 'female' (t.csv, row 3) and 'male' (t.csv, row 5)",
        "row 6: '1' is repeated from t.csv, row 3",
        "row 7: no speaker",
        "row 8: start must be at least 0, and before end",
    ):
        assert message in str(error.value)


def test_table_reader_omits_utterance_level_columns(tmp_path, caplog):
    table = (
        "audio,speaker,Duration (s),notes,take,Source,Home Region\n"
        "a,s,1.5,,1,radio,NA\nb,s,2.5,cough,2,Radio,NA\nc,t,1.5,,1,=lab,<b>EU</b>\n"
    )
    manifest = read_manifest(write_table(tmp_path, table))
    assert manifest.speakers.to_dict("list") == {
        "speaker": ["s", "t"],
        "source": ["radio", "=lab"],
        "home region": ["NA", "<b>EU</b>"],
    }
    assert manifest.utterances.text.tolist() == [""] * 3
    assert "take '1' (t.csv, row 2) and '2' (t.csv, row 3)" in caplog.text


def test_table_reader_accepts_decimal_commas(tmp_path):
    rows = read_manifest(
        write_table(tmp_path, "audio;speaker;start;end\na;s;0;1,5\na;s;1,5;3")
    ).utterances
    assert rows[["start", "end"]].to_numpy().tolist() == [[0, 1.5], [1.5, 3]]
    assert rows.utterance.tolist() == ["a", "a@1.5"]


def test_read_delimited_table_enforces_size_limits(tmp_path, monkeypatch):
    path = write_table(tmp_path, "a\n" + "1\n" * 200)
    monkeypatch.setattr(text_files, "MAX_ROWS", 100)
    with pytest.raises(UserError, match="limit of 100 rows"):
        read_delimited_table(path, ["a"])
    with path.open("wb") as file:
        file.truncate(text_files.MAX_MEGABYTES * 10**6 + 1)
    with pytest.raises(UserError, match="limit of 500 MB"):
        read_delimited_table(path, ["a"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.xls", "Save its sheet as CSV"),
        ("t.xlsx", "cannot be read as a workbook"),
        ("t.parquet", "cannot be read as Parquet"),
        ("t.jsonl", "line 1 is not valid JSON"),
        ("t.jsonl.gz", "cannot be decompressed"),
    ],
)
def test_table_reader_rejects_unreadable_file(name, message, tmp_path):
    (tmp_path / name).write_bytes(b"PK")
    with pytest.raises(UserError, match=message):
        read_manifest(tmp_path / name)
