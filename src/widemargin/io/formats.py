"""Which kind of data a file holds, by its first bytes."""

import re

from widemargin.io.dataset import Choices, InputSchema
from widemargin.io.streams import Input

FORMATS = ("table", "parquet", "workbook", "jsonl", "arff", "libsvm", "npy", "npz", "idx")
_MARKS = {
    rb"PAR1\x15": "parquet",
    # An .xls file, and the first member of an .xlsx or .ods file as one or another program orders them.
    rb"\xd0\xcf\x11\xe0": "workbook",
    rb"PK\x03\x04.{26}(\[Content_Types]|_rels/|docProps/|xl/|mimetype|META-INF/|Configurations2/|"
    rb"(content|styles|meta|settings)\.xml)": "workbook",
    rb"PK\x03\x04|PK\x05\x06": "npz",
    rb"\x93NUMPY": "npy",
    rb"\0\0[\x08-\x0e]": "idx",
}
_TEXT_MARKS = {
    rb"""(\s*+(```|//|#)[^\r\n]*+)*+\s*(\[\s*)?\{\s*("[^\n]*"|'[^\n]*')\s*:""": "jsonl",
    rb"(?i)(\s*+%[^\r\n]*+)*+\s*@(relation|attribute)\s": "arff",
}
# How PDF, PNG or HDF5, JPEG, a pickle, Zstandard and markup start.
_OTHER_KINDS = re.compile(
    rb"%PDF-|\x89(PNG|HDF)|\xff\xd8\xff|\x80[\x02-\x05]|\x28\xb5\x2f\xfd|\s*<(?i:\?xml|!doctype|html)\b"
)
# What no text has, outside UTF-16: several control characters, or four zeros in a row.
_BINARY = re.compile(rb"([^\x02-\x08\x0e-\x19]*+.){8}|.*\0{4}[^\0]", re.DOTALL)
_PAIR = re.compile(rb"(qid|[-+]?\d+):[^,;:]*(,\d+)?")
# A format such as %d:%8.4f pads each value.
_BLANKS_AFTER_INDEX = re.compile(rb"(?<=\d):[ \t]+(?=[-+.\d])")
# A pair that is no time of day.
_SURE_PAIR = re.compile(rb"[ \t]\d+:(?![0-5]\d(?!\.|\d))[-+.\d]")
_LABEL = re.compile(rb"[-+]?[\d.]+([eE][-+]?\d+)?")
_LABEL_LIST = re.compile(rb"^\s*[-+]?[\d.]+(, ?[-+]?[\d.]+)+(?=,?\s+(qid|\d+):[^,;:]*(\s|$))")


def format_of(file: Input, choices: Choices, expected: InputSchema | None) -> str:
    """One of `FORMATS`, in which ``"table"`` is CSV and its kin."""
    if file.parts:
        return "parquet"
    # Without these bytes, ASCII is the same in every common encoding.
    text = file.head[: 1 << 16].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    for marks, content in ((_MARKS, file.head), (_TEXT_MARKS, text)):
        for mark, format in marks.items():
            if re.match(mark, content, re.DOTALL):
                return format
    # A binary file may start with a header of text, so a later part is looked at too.
    parts = [] if file.head.startswith((b"\xff\xfe", b"\xfe\xff")) else [file.head[:1024], file.head[-1024:]]
    if not choices.encoding and (_OTHER_KINDS.match(file.head) or any(map(_BINARY.match, parts))):
        raise ValueError(
            f"{file.name} is a file of an unknown kind. The kinds that can be read are CSV, TSV, Parquet, "
            "workbooks (.xlsx, .xls, .ods), JSON Lines, ARFF, LIBSVM text, .npy, .npz and IDX."
        )
    # Times of day look like LIBSVM's pairs, but no row of that starts with a letter, as a header does.
    if choices.separator or (
        re.match(rb'\s*"?[A-Za-z][^:\r\n]*[\r\n]', text) and not _SURE_PAIR.search(text)
    ):
        return "table"
    # In LIBSVM text most words are index:value, apart from the label that starts each line.
    pairs = others = 0
    for line in text.splitlines():
        line = _LABEL_LIST.sub(b"0", line)
        words = _BLANKS_AFTER_INDEX.sub(b":", line.partition(b"#")[0]).split()
        for i, word in enumerate(words):
            if _PAIR.fullmatch(word) and (b"," not in word or _LABEL.fullmatch(words[0])):
                pairs += 1
            elif i or b"," in word or b";" in word:
                others += 1
    if not pairs and not others:
        return "libsvm" if expected and expected.layout.get("format") == "libsvm" else "table"
    named_table = re.search(r"\.[ct]sv(\.gz|\.bz2|\.xz)?$", file.name, re.IGNORECASE)
    return "libsvm" if pairs > others or (pairs == others and not named_table) else "table"
