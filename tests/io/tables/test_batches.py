"""A file gives the same rows, notes and errors however many batches it comes in."""

import gzip
import io
import sys

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

from widemargin.io import Preprocessor, read_data
from widemargin.io.data import read_batches
from widemargin.io.dataset import Choices

ROWS = [f"{i / 8},{i % 7:03},{'ab'[i % 3 > 0]},{'pq'[i % 2]}" for i in range(400)]


def table(**changes):
    return "x,code,kind,y\n" + "".join(changes.get(f"row{i}", row) + "\n" for i, row in enumerate(ROWS))


FILES = {
    "plain": table(),
    "numbers alone": "".join(f"{i / 8},{-i},{i % 2}\n" for i in range(400)),
    "decimal commas": table().replace(",", ";").replace(".", ","),
    "thousands that a later column explains": "a;b;y\n" + "1.500;2;p\n2.250;3;q\n" * 200 + "3.000;2,5;p\n",
    "a title and a total": "Survey\n\n" + table() + "Total,,,\n\n\n",
    "gaps and blank rows": table(row3=",,a,p", row300="NA,1,,q\n,,,\n", row390="1,2,a,"),
    "codes that start as numbers": table(**{f"row{i}": "1.5,5+,a,p" for i in range(370, 400)}),
    "cells that span lines": table().replace(",b,", ',"b,\n\n""c""",'),
    "spaces": table().replace(",", " \t "),
    "CR and accents": table().replace("\n", "\r").replace("a", "é"),
    "quotes": table().replace(",a,", ', "a",').replace(",p", ',"p"'),
    "a quotation that ends each row": table().replace(",p", ',"p\np"'),
    "whole numbers, then fractions": "".join(f"{i + (i > 300) / 2:g},{i % 2}\n" for i in range(400)),
    "a row of gaps": "".join("NA,NA\n" if i == 300 else f"{i / 4},{i % 2}\n" for i in range(400)),
    "a flag whose dashes come late": "".join(f"{'-' if i > 380 else 1},{i},{i % 2}\n" for i in range(400)),
    "a footnote": table() + "\nSource: the market\n",
    "CRLF": table().replace("\n", "\r\n"),
}
FAULTS = {
    'line 352, column "x": "4O" is not a number': table(row350="4O,1,a,p"),
    'line 353, column "x": "inf" is not a number': table(row9='1,1,"a\nb",p', row350="inf,1,a,p"),
    'line 352, column "code": "0x1F" is not a number': table(row350="1,0x1F,a,p").replace(",00", ",1"),
    "line 352: the row has 3 cells": table(row350="1,a,p"),
    "line 202: a quotation mark is not closed": table(row200='1,1,"a,p'),
    "line 352: this is not UTF-8": table(row350="1,1,é,p").encode("cp1252"),
}


def trained_on(data):
    return make_pipeline(Preprocessor(layout=data.layout), DummyClassifier()).fit(data.X, data.y)


def summary(data):
    return repr((data.X.tolist(), data.y.tolist(), data.notes, data.layout))


@pytest.mark.parametrize("name", FILES)
def test_batches_change_nothing(read, shrink_batches, monkeypatch, name):
    whole = read(FILES[name])
    model = trained_on(whole)
    for_model = summary(read(FILES[name], model=model))
    shrink_batches()
    assert summary(read(FILES[name])) == summary(whole)
    assert summary(read(FILES[name], model=model)) == for_model
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(FILES[name].encode()))))
    assert summary(read_data("-")) == summary(whole)


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_in_a_later_batch_has_its_line(read, shrink_batches, tmp_path, message):
    model = trained_on(read(table()))
    shrink_batches()
    with pytest.raises(ValueError, match=message):
        read(FAULTS[message])
    with pytest.raises(ValueError, match=message):
        list(read_batches(tmp_path / "t.csv", model, Choices()))


def test_a_stream_holds_few_rows_at_once_and_notes_a_column_once(read, shrink_batches, tmp_path):
    model = trained_on(read(table()))
    whole = read(table().replace(",a,", ",new,"), model=model)
    shrink_batches()
    batches = list(read_batches(tmp_path / "t.csv", model, Choices()))
    assert max(len(batch.X) for batch in batches) < 100
    assert np.vstack([batch.X for batch in batches]).tolist() == whole.X.tolist()
    assert [note for batch in batches for note in batch.notes] == whole.notes != []


def test_a_stream_keeps_to_the_decimal_mark_that_it_began_with(read, shrink_batches, tmp_path):
    model = trained_on(read("a;y\n1.5;p\n2;q\n"))
    (tmp_path / "new").write_text("a;y\n" + "1.500;p\n" * 300 + "2,5;q\n" * 300)
    shrink_batches()
    with pytest.raises(ValueError, match='line 302, column "a": "2,5" does not have the decimal mark'):
        list(read_batches(tmp_path / "new", model, Choices()))
