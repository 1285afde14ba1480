import io
import math
import random
import re
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from widemargin.io.libsvm.text import format_rows, parse_libsvm, parse_rows, read_libsvm
from widemargin.io.streams import read_bytes

CLEAN = b"1 1:0.5 3:-2\n-1\n1 2:1e-3\n"
POINTS = [[0.5, 0, -2], [0, 0, 0], [0, 0.001, 0]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b" \n\n \t\n"),
        CLEAN.replace(b" ", b"\t  "),
        b"\xef\xbb\xbf" + CLEAN,
        b"# caf\xe9 1:2\n+1 qid:7 1:.5 3:-2. # 9:9\n-1.0 qid:7#\n 1e0 2:+0.1E-2#",
        b"1 1:  0.5000 3: -2.0000\n-1\n1   2:\t0.0010\n",
        b"0x1p+0 +1:0x1p-1 +3: -0X.8P2\n-1\f\n1 2:0x1.0624dd2f1a9fcp-10\v\n",
        b"1 0:0.5 2:-2\n-1\n1 1:1e-3\n",
    ],
)
def test_spellings_of_one_file(text):
    rows = parse_libsvm(text, "data")
    assert_array_equal(rows.X.toarray(), POINTS)
    assert_array_equal(rows.y, [1, -1, 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"spam 1:1", 'the label "spam" is not a number'),
        (b"1,2 1:1", 'the label "1,2" is not a number'),
        (b"1:1 2:1", 'a label is missing before "1:1"'),
        (b"1 1:0,5", 'the value in "1:0,5" is not a number'),
        (b"1 1:", 'the value in "1:" is not a number'),
        (b"1 1: # 2", 'the value in "1:" is not a number'),
        (b"1 1: 2:3", 'the value in "1: 2:3" is not a number'),
        (b"1 1 :2", '"1" is not of the form index:value'),
        (b"1 1:0x1p9999", '"1:0x1p9999" is not finite'),
        (b"1 1:nan", 'the value in "1:nan" is not a number'),
        (b"1 1:1e999", '"1:1e999" is not finite'),
        (b"1 1:1 0.5", '"0.5" is not of the form index:value'),
        (b"1 -1:1", 'the index in "-1:1" is not a whole number'),
        (b"1 2147483647:1", 'the index in "2147483647:1" is not a whole number'),
        (b"1 2:1 1:1", '"1:1" follows a larger index'),
        (b"1 2:1 2:1", '"2:1" repeats an index'),
        (b"1 1:\x1b[2J", r'the value in "1:\x1b[2J"'),
        ("1 1:1".encode("utf-16"), "this is not ASCII or UTF-8 text"),
    ],
)
def test_an_error_names_the_line_and_the_word(line, message):
    with pytest.raises(ValueError, match=re.escape(f"data, line 4: {message}")):
        parse_libsvm(b"# title\r\n1 1:1\r\n\r\n" + line + b"\r\n", "data")


@pytest.mark.skipif(not shutil.which("svm-train"), reason="LIBSVM's programs are not installed")
@pytest.mark.parametrize(
    "pair", ["{}:{:8.4f}", "{:4d}:{: .3e}", "{:+03d}:\t{:+.2f}", "{0}:{2}", "{}:{:<9.3f}\f"]
)
def test_text_is_read_as_svm_train_reads_it(tmp_path, pair):
    X = np.random.default_rng(0).standard_normal((4, 3)).tolist()
    rows = (" ".join(pair.format(j + 1, x, x.hex()) for j, x in enumerate(row)) for row in X)
    (tmp_path / "data").write_text("".join(f"{i // 2:5.1f} {row}\n" for i, row in enumerate(rows)))
    # With so small a C, the model lists every row.
    subprocess.run(["svm-train", "-q", "-c", "0.001", "data", "model"], cwd=tmp_path, check=True)
    theirs = load_svmlight_file(io.BytesIO((tmp_path / "model").read_bytes().partition(b"SV\n")[2]))[0]
    assert_allclose(read_libsvm(tmp_path / "data").X.toarray(), theirs.toarray(), rtol=1e-7)


def test_a_file_without_rows_is_refused():
    with pytest.raises(ValueError, match="data has no rows"):
        parse_libsvm(b"# nothing\n\n", "data")


def test_labels_may_be_absent_from_every_row():
    assert parse_libsvm(b"1:1\n2:1\n", "data").y is None
    with pytest.raises(ValueError, match="line 2: the row has the label"):
        parse_libsvm(b"1:1\n1 2:1\n", "data")


def test_a_test_file_lines_up_with_its_training_file():
    def points(text, first_index):
        return parse_libsvm(text, "test", first_index=first_index, n_features=3).X.toarray().tolist()

    assert points(b"1 1:5", 0) == [[0, 5, 0]]
    assert points(b"1 1:5", 1) == [[5, 0, 0]]
    assert points(b"1 0:7 1:5 4:6", 1) == [[5, 0, 0, 6, 7]]


def test_numbers_round_as_python_rounds_them():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(3000) * 10.0 ** rng.integers(-30, 30, 3000)
    words = [f"{value:.{rng.integers(0, 22)}{rng.choice(list('efg'))}}" for value in values]
    words += ["9007199254740993", "18446744073709551617", "1e23", "5e-324", "2e-324", "1e-99999999999", "-0"]
    words += ["1.7976931348623157e308", "0." + "0" * 400 + "1e400", "0e999999"]
    labels = parse_libsvm("\n".join(words).encode(), "data").y
    assert labels.tobytes() == np.array([float(word) for word in words]).tobytes()


def test_written_rows_read_back_exactly():
    rng = np.random.default_rng(1)
    X = sparse.random_array((700, 900), density=0.5, format="csr", rng=rng)
    X.data *= 10.0 ** rng.integers(-300, 300, X.nnz)
    labels = rng.standard_normal((700, 2))
    read_labels, read, *_ = parse_rows(b"".join(format_rows(labels, X)), "data", n_labels=2)
    assert_array_equal(read_labels, labels.ravel())
    assert_array_equal(read.tocsr().toarray(), X.toarray())


def reference(text):
    """The grammar again, in regular expressions: the rows, or the number of the first bad line."""
    decimal = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
    hexadecimal = r"(?i:0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p[+-]?\d+)?)"
    number, blank = rf"[+-]?(?:{hexadecimal}|{decimal})", r"[ \t\v\f]"
    pair = rf"{blank}+\+?(\d+):{blank}*({number})"
    row = re.compile(rf"({number})(?:{blank}+qid:{blank}*({number}))?((?:{pair})*)", re.ASCII)
    rows = []
    for line_number, line in enumerate(re.split(r"\r\n|\r|\n", text.decode("latin-1")), 1):
        if not (line := line.partition("#")[0].strip(" \t\v\f")):
            continue
        if not (match := row.fullmatch(line)):
            return line_number
        pairs = [(int(index), value_of(word)) for index, word in re.findall(pair, match[3])]
        indices = [index for index, _ in pairs]
        numbers = [value_of(match[1]), value_of(match[2] or "0"), *(value for _, value in pairs)]
        if indices != sorted(set(indices)) or max([0, *indices]) > 2**31 - 2 or math.inf in map(abs, numbers):
            return line_number
        rows.append((numbers[0], pairs))
    return rows


def value_of(word):
    try:
        return float.fromhex(word) if "x" in word.lower() else float(word)
    except OverflowError:
        return math.inf


def test_mutated_files_are_read_or_refused_as_the_grammar_says():
    rng = random.Random(0)
    pieces = [bytes([c]) for c in b"0123456789 \t\f\r\n:#.+-eE,xp\0\xff"]
    pieces += [b"", b"qid:", b"0x", b"9" * 20, b"e400"]
    accepted = 0
    for _ in range(5000):
        text = bytearray(b"+1 qid:3 1:0.25 17:-3e-2 # note\n-1\r\n2.5 0: 0x1.8p3 204:12345678.901234567890")
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text[at : at + rng.randint(0, 2)] = rng.choice(pieces)
        text = b"0 1:1\n" + bytes(text[: rng.choice([len(text), rng.randrange(len(text))])])
        expected = reference(text)
        if isinstance(expected, int):
            with pytest.raises(ValueError, match=f"^data, line {expected}: "):
                parse_rows(text, "data")
            continue
        labels, X, *_ = parse_rows(text, "data")
        pairs = list(zip(X.indices.tolist(), X.data.tolist(), strict=True))
        assert [(y, pairs[X.indptr[i] : X.indptr[i + 1]]) for i, y in enumerate(labels)] == expected
        accepted += 1
    assert accepted > 1000


@pytest.mark.parametrize("name", ["heart_scale", "abalone.bz2", "a9a.t.bz2", "svmlight-example.t.gz"])
def test_public_files_read_as_scikit_learn_reads_them(public_data, name):
    path = public_data / "libsvm" / name
    X, y = load_svmlight_file(io.BytesIO(read_bytes(path)))
    rows = read_libsvm(path)
    assert rows.X.shape == X.shape
    assert (X - rows.X).count_nonzero() == 0
    assert_array_equal(rows.y, y)
