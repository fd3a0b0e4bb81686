"""Lists as people save them read as the clean list does, or the message gives the line and the cause."""

import itertools
import unicodedata

import pytest

from raydali import SampleError, fn
from raydali.errors import DatasetError
from support import containers as c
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
    def define(text, encoding="utf-8", **arguments):
        path = c.write(tmp_path / "list.txt", text.encode(encoding))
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
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "mac_roman"]
)
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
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
