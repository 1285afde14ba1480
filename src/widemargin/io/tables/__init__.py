"""CSV and TSV files: from text to a `grid` of `cells`, to `columns` of values, to a `table` of examples."""
