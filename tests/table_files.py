"""Tables for the tests of the command line."""

import csv


def write_table(name, header, *columns):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *zip(*columns, strict=True)])
