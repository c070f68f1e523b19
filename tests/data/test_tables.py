"""Tables as people save them."""

import bz2
import gzip
import json
import lzma

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphtree_hf.data.corpus import load_corpus
from graphtree_hf.data.documents import read_documents
from graphtree_hf.data.errors import DataError
from graphtree_hf.data.json_rows import read_json_rows
from graphtree_hf.data.options import ReadOptions
from tests.data.builders import create_zip, get_short_id, write_file

FRAME = pd.DataFrame(
    {
        "id": ["01", "02", "03", "04"],
        "text": ['He said "no"; then, he left.', "Two\nlines, é.", "NA", "12"],
        "label": ["NA", "007", "7", "None"],
    }
)
CSV = FRAME.to_csv(index=False)


def assert_is_frame(corpus):
    train = corpus.splits["train"]
    assert (train.ids, train.texts) == (FRAME["id"].tolist(), FRAME["text"].tolist())
    assert [corpus.task.names[target] for target in train.targets] == FRAME["label"].tolist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CSV),
        ("semicolons.csv", FRAME.to_csv(index=False, sep=";")),
        ("hint.csv", "sep=;\n" + FRAME.to_csv(index=False, sep=";")),
        ("tabs.tsv", FRAME.to_csv(index=False, sep="\t")),
        ("mark.CSV", "\ufeff" + FRAME.to_csv(index=False, lineterminator="\r\n")),
        ("header.csv", CSV.replace("id,text,label", " ID , Text ,LABEL ")),
        ("empty rows.csv", "\n" + CSV.replace("\n02", "\n\n,,\n02") + "\n,,\n"),
        ("title.csv", "Cases; spring, 2026\nAll courts\n,,\n" + CSV),
        ("wide title.csv", "Cases, spring, 2026\n" + CSV),
        ("packed.zip", create_zip({"cases.csv": CSV})),
        ("finder.zip", create_zip({"__MACOSX/._cases.csv": b"\x00\x05\xff", "cases.csv": CSV})),
        ("nested.zip", create_zip({"a/": "", "a/.DS_Store": b"\xff", "a/cases.csv": CSV})),
        ("excel.txt", FRAME.to_csv(index=False, sep="\t", lineterminator="\r\n")),
        ("commas.txt", "Spring cases\n" + CSV),
        ("lines.txt", FRAME.to_json(orient="records", lines=True)),
        ("array.json", FRAME.to_json(orient="records")),
        ("indented.json", FRAME.to_json(orient="records", indent=2)),
        ("objects.json", "\n".join(json.dumps(row, indent=2) for row in FRAME.to_dict("records"))),
        ("array.json.xz", lzma.compress(FRAME.to_json(orient="records").encode())),
        ("index.csv", FRAME.to_csv()),
        ("spaces.csv", CSV.replace(",007", ", 007 ")),
        ("packed.csv.gz", gzip.compress(CSV.encode())),
        ("rows.jsonl", "\ufeff" + FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n")),
        ("rows.jsonl.bz2", bz2.compress(FRAME.to_json(orient="records", lines=True).encode())),
        ("rows.parquet", FRAME.to_parquet()),
        ("rows.parquet.gz", gzip.compress(FRAME.to_parquet())),
    ],
    ids=get_short_id,
)
def test_saved_variants_match_the_clean_file(tmp_path, name, content):
    assert_is_frame(load_corpus(write_file(tmp_path, name, content)))


def test_workbook(tmp_path):
    path = tmp_path / "cases.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"Notes": ["Read me"]}).to_excel(workbook, sheet_name="About", index=False)
        FRAME.to_excel(workbook, sheet_name="Cases", index=False, startrow=2, startcol=1)
        workbook.sheets["Cases"]["A1"] = "Spring cases"
    assert_is_frame(load_corpus(path))
    with pd.ExcelWriter(path, mode="a") as workbook:
        FRAME.to_excel(workbook, sheet_name="More", index=False)
    with pytest.raises(DataError, match=r'sheets "Cases", "More". Pass --sheet'):
        load_corpus(path)
    assert_is_frame(load_corpus(path, ReadOptions(sheet="more")))


def test_a_cell_of_a_megabyte_and_another_encoding(tmp_path):
    text = "café\r\n" * 200_000
    path = write_file(tmp_path, "big.csv", f'text,label\n"{text}",a\nshort,b\n'.encode("cp1252"))
    assert load_corpus(path, ReadOptions(encoding="cp1252")).splits["train"].texts == [text, "short"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Body,Stars\nGood,5\n", 'no column "text"; its columns are "Body", "Stars". Pass --text-column'),
        ("a.csv", "text,stars\nGood,5\n", 'no column "label".*Pass --label-column'),
        ("a.csv", "", "is empty"),
        ("a.csv", "body,kind\nA,scan\nB,text\n", 'row 3 is the first to name a column "text"'),
        ("a.csv", "id,kind,body\n1,scan,\n2,text,Hello\n", 'row 3 is the first to name a column "text"'),
        ("a.csv", "label,text,\nx,Hello, and the rest\n", "row 2 has 3 cells under 2"),
        ("a.tsv", 'text\tlabel\n"Never\tx\nFine\ty\nIt is 15"\ty\n', "row 2: a quoted cell.*--quotes text"),
        ("a.csv", 'text,label\nA,"[x, y]"\n', "row 2: .* is not a list of labels"),
        ("a.csv", "text,label\nA,['x']\nB,x; y\n", "row 3: .* could be one label or several"),
        ("a.csv", "text,x,y\nA,1,\n", 'row 2: "y" is "". Put 0 or 1'),
        ("a.gz", gzip.compress(CSV.encode()), "unsupported file type"),
        ("a.csv", "text,label\n", "is empty"),
        ("a.csv", "text,label\n ,x\n", "has a blank text"),
        ("a.jsonl", "\n", "is empty"),
        ("a.csv", "text,label\nA,x\nB,x\n", "one class only"),
        ("a.csv", "text,label\nA,x\n\nB,\nC,y\n", "row 4 has no labels"),
        ("a.csv", "text,label\nA,x\nB, and more,y\n", "row 3 has 3 cells under 2"),
        ("a.csv", "text,label\nA,x\nBroken\nline,y\n", "row 3 has 1 cells"),
        ("a.csv", 'text,label\nA,x\n"B,y\nC,x\n', "row 3: a quoted cell does not end"),
        ("a.csv", "text,label\nA,x\ntext,label\n", "row 3 repeats the header"),
        ("a.csv", "text,label,label\nA,x,y\n", "names a column twice"),
        ("a.csv", "text,label\nA,Law\nB,law\n", 'row 3: the label "law" is also written "Law"'),
        ("a.csv", "text,label\nA,law\nB,law.\n", 'row 3: the label "law." is also written'),
        ("a.csv", "text,label\nA,x\nB,x|y\n", 'row 3: "x.y" could be one label or several'),
        ("a.csv", "text;label\nA;1,5\nB;2\n", 'row 2: "1,5" could be a number'),
        ("a.csv", "text,label\nA,1.5\nB,2.5\nC,n/a\n", 'row 4: "n/a" is not a number'),
        ("a.csv", "text,label\n" + "".join(f"A{i},{i}\n" for i in range(30)), "Pass --task regression"),
        ("a.csv", "text,x,y\nA,1,0\nB,,1\n", 'row 3: "x" is "". Put 0 or 1'),
        ("a.csv", "text,label\né,x\n".encode("cp1252"), "not utf-8 text.*--encoding"),
        ("a.csv", "text,label\né,x\n".encode("utf-16"), "not utf-8 text.*--encoding"),
        ("a.jsonl", '{"text": "A", "label": 0}\n{"text": "B", \n', "row 2 is not JSON"),
        ("a.jsonl", '{"text": "A", "label": 0}\n{"text": null, "label": 1}\n', "row 2: the text is None"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "cannot be read"),
        ("a.xlsx", "not a workbook", "cannot be read"),
        ("a.parquet", "not parquet", "cannot be read"),
        ("a.rtf", "{\\rtf1 A}", "unsupported file type"),
        ("a.zip", "not an archive", "cannot be read"),
        ("a.csv", 'text,label\n"Never,x\nFine,y\nIt is 15",y\nOK,x\n', "row 2: a quoted cell.*--quotes text"),
        ("a.csv", 'id;label;text\r\n1;x;"Never\r\n2;y;It is 15"\r\n', "row 2: a quoted cell.*--quotes text"),
        ("a.json", '[{"text": "A", "label": 0},', "is truncated"),
        ("a.json", '[{"text": "A", "label": 0}, {"text": B}]', "row 2 is not JSON"),
        ("a.json", '["A", "B"]', "row 1 is not a JSON object"),
        ("a.json", '{"text": ["A", "B"], "label": [0, 1]}', "one object of lists"),
        ("a.json", FRAME.to_json(), "one object of lists"),
    ],
    ids=get_short_id,
)
def test_bad_input_names_the_file_and_the_fix(tmp_path, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        load_corpus(write_file(tmp_path, name, content))


@pytest.mark.parametrize("text", ["x" * 32_767, "x" * 32_765 + "\U0001f600"], ids=["ASCII", "surrogate pair"])
def test_a_cell_at_the_excel_limit_is_refused(tmp_path, text):
    path = tmp_path / "long.xlsx"
    pd.DataFrame({"text": ["y" * 32_766, text, "Short."]}).to_excel(path, index=False)
    first, second, third = (text for _, text in read_documents([path], on_error="record"))
    assert (first, third) == ("y" * 32_766, "Short.") and "row 3: Excel cut the text" in str(second)


@pytest.mark.parametrize("text", ["Dear Sir,\nThanks.", "Yes, it is.\nThanks.", "It cost 1,200\ndollars."])
def test_quoted_prose_is_not_mistaken_for_rows(tmp_path, text):
    assert list(read_documents([write_file(tmp_path, "a.csv", f'text,id\n"{text}",1\n')])) == [("1", text)]


def test_a_file_that_quotes_cells_may_quote_a_table(tmp_path):
    path = write_file(tmp_path, "a.csv", 'text,id\n"One, two",1\n"a,b\nc",2\n')
    assert list(read_documents([path])) == [("1", "One, two"), ("2", "a,b\nc")]


@settings(max_examples=20)
@given(
    st.lists(st.fixed_dictionaries({"text": st.text(), "n": st.floats(allow_nan=False) | st.booleans()})),
    st.integers(1, 9),
)
def test_a_json_array_is_read_across_any_fragment_boundary(records, fragment_length):
    content = json.dumps(records, indent=1)
    fragments = (content[start : start + fragment_length] for start in range(0, len(content), fragment_length))
    assert [row.cells for row in read_json_rows(fragments, "a.json", ReadOptions())] == records
