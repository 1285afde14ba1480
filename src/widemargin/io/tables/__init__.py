"""CSV and TSV files: from text to a `grid` of `cells`, to `columns` of values, to a `table` of examples.

A file and a frame take one path.

1. A format's reader, or `frames`, gives columns of cells (`grid`).
2. In training, `inference` decides what each column is, and how its cells are written.
3. That is the `Schema` (`schema`), which the model stores.
4. `values` turns cells into values by the schema alone, so a row's answer never depends on other rows.

Large files go through in `batches`, and the native core converts plain numbers
(native/portable/table_cells.cpp).
"""
