"""How good a model is: the scores of ``--scoring``, their report, and the importance of columns."""
