"""From a problem and checked data to a model: the one path that the estimators and the programs take.

Ideas that do not pay:

- An update that first solves more than 4,096 variables near the margin takes 0.9 to 1.6 times as long.
- An update of many pairs of classes takes twice as long by working sets as with each pair solved whole.
"""
