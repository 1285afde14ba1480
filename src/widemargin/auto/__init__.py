"""Learning from a data file: the choice of task, learner and scaling, the folds, the search and the scores.

`widemargin.train` and the commands both run on this. Nothing here prints. Messages name a choice by its flag,
as those of the readers do. `plan`, `learners`, `metrics` and `observer` load no numerical library, so that
``widemargin --help`` answers at once.
"""
