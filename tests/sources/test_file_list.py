"""Lists as people save them read as the clean list does, or the message gives the line and the cause."""

import csv
import io
import itertools
import os
import random
import unicodedata

import pytest

from raydali import SampleError, fn
from raydali.errors import ArgumentError, DatasetError
from support import containers as c
from support.folders import tree
from support.formats import open_program, pairs, read, read_program
from support.running import assert_same, run, run_dali

ROWS = [
    ("cats/my cat 2.jpg", 1),
    ("dogs/café.png", 0),
    ("dogs/a,b.jpg", 2),
    ("#1/it's.JPEG", 1),
    ("dogs/no 7.v2.jpg", 0),
]
CLEAN = [(name.encode(), label) for name, label in ROWS]
CLASSES = ["Zebra", "golden retriever", "élan"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("listed")
    for name, _ in ROWS:
        c.write(root / name, name.encode())
    return root


@pytest.fixture
def define(root, tmp_path):
    def define(text, saved_as="utf-8", **arguments):
        path = c.write(tmp_path / "list.txt", text.encode(saved_as))
        return lambda: fn.readers.file(file_root=root, file_list=path, **arguments)

    return define


def lines(template, rows=ROWS):
    return "".join(template.format(path=name, label=n, text=CLASSES[n]) + "\n" for name, n in rows)


@pytest.mark.parametrize("label", ["{label}", "{text}"])
@pytest.mark.parametrize("separator", [" ", "   ", "\t", "\t\t", ",", ", ", ";", "|"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_separators_quotes_and_what_lies_above(define, label, separator, quote):
    header = f"{quote}file{quote}{separator}label\n"
    for above, turn in itertools.product(
        ["", header, f"Training set 2024\n\n{header}", "# by hand\n"], range(5)
    ):
        body = lines(f"{quote}{{path}}{quote}{separator}{label}", ROWS[turn:] + ROWS[:turn])
        assert pairs(read(define(above + body))) == CLEAN[turn:] + CLEAN[:turn], above + body


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [
        *itertools.product(["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"], ["\r\n", "\r"]),
        ("cp1252", "\r\n"),
        ("mac_roman", "\r"),
    ],
)
def test_encodings_and_line_ends(define, encoding, newline):
    program = open_program(define(lines("{path};{text}").replace("\n", newline), encoding))
    assert pairs(read_program(program)) == CLEAN
    assert program.class_names() == CLASSES


@pytest.mark.parametrize(
    "text",
    [
        "\n\n" + lines("  {path} {label}  \n"),
        lines("{path} {label}").rstrip(),
        lines("{path} {label}").replace("/", "\\"),
        unicodedata.normalize("NFD", lines("{path}\t{text}")),
        lines("./{path} {label}.0"),
        lines("{label} {path}"),
        lines('"{path}","{label}",,\n,,,'),
        "sep=;\n" + lines("{path};{label},00"),
        "label,path\n" + lines('{text},"{path}"'),
        ",path,y_true\n" + lines('7,"{path}",{label}'),
        "id;file;width;Label;note\n" + lines("7;{path};640;{label};"),
        "file,class_name,class_id\n" + lines('"{path}",{text},{label}'),
        "path label\n"
        + lines("{path} {label}", ROWS[:2])
        + "\ufeffpath label\n# more\n"
        + lines("{path} {label}", ROWS[2:]),
    ],
)
def test_other_habits(define, text):
    assert pairs(read(define(text))) == CLEAN


def test_labels_of_other_kinds(define):
    def labels(text, **arguments):
        return [(label.dtype.name, label.tolist()) for label in read(define(text, **arguments))[1]]

    assert labels(lines("{path};-{label},5", ROWS[:2])) == [("float32", [-1.5]), ("float32", [-0.5])]
    assert labels(lines("{path} {label} 0 1", ROWS[:2])) == [("int32", [1, 0, 1]), ("int32", [0, 0, 1])]
    assert labels(lines("{path} 9000000000{label}", ROWS[:1])) == [("int64", [90000000001])]
    assert labels(lines("{path}", ROWS[:2])) == [("int32", [0]), ("int32", [1])]
    assert labels(f"{ROWS[0][0]} A\n{ROWS[1][0]} 7\n", class_names=["7", "A"]) == [
        ("int32", [1]),
        ("int32", [0]),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("{path};{label}") + "dogs/café.png;1,234\n", "line 6 .*decimals or thousands"),
        (
            lines("{path} {label}") + "dogs/café.png N/A\n",
            "line 6 .*'N/A' is text, but line 1 has a number",
        ),
        (lines("{path};{text}") + "dogs/café.png;3\n", "line 6 .*`class_names`"),
        (lines("{path};{label}") + "\ndogs/café.png\n", "line 7 .*1 field.*where line 1 has 2"),
        (lines("{path} {label}") + "dogs/café.png\n", "line 6 .*1 field"),
        (lines("{path};{label}") + "Total;5\n", "line 6 .*'Total' is not a file"),
        (lines("{path};{text};indoor"), "line 1: any of .* could be the label"),
        (lines("C:\\data\\{path} {label}"), "names a file under .*line 1 is .*`file_root`"),
        ("\n \n", "is empty"),
        ("PK\x03\x04", "a zip archive, not a list"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(define, text, message):
    with pytest.raises(DatasetError, match=message):
        open_program(define(text))


def test_a_missing_first_file_is_not_taken_for_a_header(define):
    program = open_program(define("gone.jpg cat\n" + lines("{path} {text}")))
    assert program.length == 6
    with pytest.raises(SampleError, match=r"gone.jpg .*no such file"):
        read_program(program)


def test_a_long_list_with_one_untidy_line(define):
    plain = lines("{path} {label}", ROWS[:1]) * 30_000
    text = plain + lines('"{path}"\t{label}', ROWS[1:2]) + plain
    assert pairs(read(define(text), [29_999, 30_000, 60_000])) == [CLEAN[0], CLEAN[1], CLEAN[0]]
    with pytest.raises(DatasetError, match="line 60002 "):
        open_program(define(text + "oops\n"))


def test_a_list_counts_from_its_own_folder_as_in_dali(root):
    path = c.write(root / "dali.txt", lines("{path} {label}").encode())

    def define(dali):
        return tuple(dali.fn.readers.file(file_list=str(path)))

    assert_same(run(define, 5), run_dali(define, 5))


@pytest.mark.parametrize(
    ("code_page", "words"),
    [
        ("cp1252", ["Käfer", "crème brûlée", "niño"]),
        ("cp1250", ["kočka", "żółw", "medvěd"]),
        ("cp1251", ["кошка", "собака", "ёж"]),
        ("cp932", ["ねこ", "犬", "うさぎ"]),
        ("cp949", ["고양이", "강아지", "토끼"]),
    ],
)
def test_a_code_page_is_read_rightly_or_asked_for(tmp_path, code_page, words):
    tree(tmp_path, *(f"{word}.jpg" for word in words))
    path = c.write(tmp_path / "list.csv", "".join(f"{w}.jpg,{w}\r\n" for w in words).encode(code_page))
    try:
        program = open_program(lambda: fn.readers.file(file_list=path))
    except DatasetError as error:  # Three lines can be too few to tell a code page by.
        assert "`encoding`" in str(error) and code_page != "cp1252"
        program = open_program(lambda: fn.readers.file(file_list=path, encoding=code_page))
    found = [(name.decode(), program.class_names()[label]) for name, label in pairs(read_program(program))]
    assert found == [(f"{word}.jpg", word) for word in words]


def test_a_code_page_that_nothing_proves_must_be_named(define):
    text = f"{ROWS[0][0]},猫\n{ROWS[4][0]},狗\n"
    with pytest.raises(DatasetError, match=r"not UTF-8.*`encoding`"):
        open_program(define(text, "gbk"))
    assert open_program(define(text, "gbk", encoding="gbk")).class_names() == ["狗", "猫"]


def test_an_accent_far_down_a_long_list(define):
    text = lines("{path} {label}", ROWS[:1]) * 60_000 + lines("{path} {label}", ROWS[1:2])
    assert pairs(read(define(text), [60_000])) == [CLEAN[1]]
    with pytest.raises(DatasetError, match=r"not valid UTF-8.*`encoding`"):
        open_program(define(text, "cp1252"))
    assert pairs(read(define(text, "cp1252", encoding="cp1252"), [60_000])) == [CLEAN[1]]


def test_file_names_that_are_not_utf_8(tmp_path):
    c.write(tmp_path / os.fsdecode(b"caf\xe9.jpg"), b"x")
    path = c.write(tmp_path / "list.txt", b"caf\xe9.jpg 3\n")
    assert pairs(read(lambda: fn.readers.file(file_list=path, encoding="utf-8"))) == [(b"x", 3)]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("seed", range(4))
def test_any_caption_that_a_csv_writer_quotes(define, delimiter, seed):
    rng, out = random.Random(seed), io.StringIO()
    parts = ["a dog", "\n", "\r\n", '"', ",", ";", "\t", "# 1", " ", "b.jpg"]
    rows = [rng.choice(ROWS) for _ in range(50 if seed else 12_000)]  # The longest fills several pieces.
    writer = csv.writer(out, delimiter=delimiter, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer.writerow(["image", "what it\nshows", "label"])
    writer.writerows([name, "".join(rng.choices(parts, k=8)), label] for name, label in rows)
    assert pairs(read(define(out.getvalue()))) == [(name.encode(), label) for name, label in rows]


def test_lines_are_counted_past_quoted_breaks(define):
    text = "path;label;note\n" + lines('{path};{label};"a\nb"') + "dogs/café.png;?;c\n"
    with pytest.raises(DatasetError, match="line 12 "):
        open_program(define(text))


def test_stray_quotes_swallow_no_samples(define):
    notes = ['"an', "odd", 'one"', '"more', "here"]
    body = "".join(f"{name}\t{label}\t{note}\n" for (name, label), note in zip(ROWS, notes, strict=True))
    assert pairs(read(define("path\tlabel\tnote\n" + body))) == CLEAN


@pytest.mark.parametrize(
    ("header", "row", "arguments"),
    [
        ("image;x;y;label", "{path};10;70;{text}", {}),
        ("image;x;y;label", "{path};10;70;{label}", {}),
        ("image;X;Y;class", "{path};10;70;{text}", {}),
        ("image;category_id;label", "{path};9;{text}", {}),
        ("id;image;y", "9;{path};{label}", {}),
        ("image;covid", "{path};{label}", {}),
        ("image;species_id", "{path};{label}", {}),
        ("image;breed;note", "{path};{text};", {}),
        ("image;grade;Remarks", "{path};{label};checked", {}),
        ("image;width;breed", "{path};640;{text}", {"label_column": "breed"}),
        ("image;label;target", "{path};9;{label}", {"label_column": 2}),
        ("image;id", "{path};{label}", {"label_column": "id"}),
        ("", "{path};indoor;{text}", {"label_column": 2}),
    ],
)
def test_the_right_column_is_the_label(define, header, row, arguments):
    assert pairs(read(define(f"{header}\n{lines(row)}", **arguments))) == CLEAN


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("image;x;y", "{path};10;70", "`label_column`"),
        ("id;image", "7;{path}", "`label_column`"),
        (";image", "7;{path}", "`label_column`"),
        ("image;caption", "{path};a dog", "`label_column`"),
        ("file;patient_id;diagnosis", "{path};100;{label}", "`label_column`"),
        ("file;PatientID", "{path};100", "`label_column`"),
        ("file;subject", "{path};100", "`label_column`"),
        ("file;w;h", "{path};640;480", "`label_column`"),
        ("file;origWidth;origHeight", "{path};640;480", "`label_column`"),
        ("image;split", "{path};train", "`label_column`"),
        ("image;width;height;grade", "{path};640;480;2", "`label_column`"),
        ("image;class;target", "{path};{text};1", "`label_column`"),
        ("image;breed;owner", "{path};;Ann", "`label_column`"),
        ("", "{path};dogs/café.png", "`label_column`"),
        ("image;label;width", "{path};;640", "no label"),
        ("image x y label", "{path} 10 70 dog", "one label or several columns"),
    ],
)
def test_no_other_column_becomes_the_label(define, header, row, message):
    reader = define(f"{header}\n{lines(row)}")
    with pytest.raises(DatasetError, match=message):
        open_program(reader)
    assert pairs(read(lambda: reader()[0])) == [name for name, _ in CLEAN]


def test_label_column_takes_several_and_is_checked(define):
    text = "image;x;y;name\n" + lines("{path};1;2;a")
    assert read(define(text, label_column=["y", "x"]), [0])[1][0].tolist() == [2, 1]
    for columns, message in (("z", r"columns are \['x', 'y', 'name'\]"), (["x", "name"], "all hold numbers")):
        with pytest.raises(DatasetError, match=message):
            open_program(define(text, label_column=columns))
    for arguments in ({"label_column": "x"}, {"encoding": "cp1252"}):
        with pytest.raises(ArgumentError, match="`file_list`"):
            fn.readers.file(file_root="data", **arguments)
    with pytest.raises(ArgumentError, match="does not know"):
        fn.readers.file(file_list="list", encoding="ansi-ish")


def test_labels_that_are_almost_the_same(define):
    for twin in ("cat.", "\uff43at"):
        with pytest.raises(DatasetError, match="almost the same"):
            open_program(define(f"{ROWS[0][0]};{twin}\n{ROWS[1][0]};cat\n"))
    text = f"{ROWS[0][0]};Cat\n{ROWS[1][0]};cat\n"
    with pytest.raises(DatasetError, match=r"'Cat' and 'cat' .*`class_names`"):
        open_program(define(text))
    assert [label for _, label in pairs(read(define(text, class_names=["cat", "Cat"])))] == [1, 0]
    assert open_program(define(text.replace("at\n", "\n"))).class_names() == ["C", "c"]


def test_a_list_that_lacks_a_class_of_the_training_list(tmp_path):
    tree(tmp_path, "train/a.jpg", "val/b.jpg")
    c.write(tmp_path / "train.csv", b"a.jpg,ant\na.jpg,bee\na.jpg,cat\n")
    path = c.write(tmp_path / "val.csv", b"b.jpg,ant\nb.jpg,cat\n")

    def labels(**arguments):
        outputs = read(lambda: fn.readers.file(file_root=tmp_path / "val", file_list=path, **arguments))
        return [label for _, label in pairs(outputs)]

    with pytest.raises(DatasetError, match=r"lacks \['bee'\].*`class_names`"):
        labels()
    assert labels(class_names=["ant", "bee", "cat"]) == [0, 2]
    path.write_text("b.jpg,bee\nb.jpg,ant\n")
    assert labels() == [1, 0]


@pytest.mark.parametrize("word", ["Käse", "été", "Äpfel", "árbol", "Größe"])
def test_a_short_list_in_the_usual_code_page(define, word):
    text = f"image;label\r\n{ROWS[0][0]};{word}\r\n{ROWS[3][0]};Brot\r\n"
    assert list(open_program(define(text, "cp1252")).class_names()) == ["Brot", word]
