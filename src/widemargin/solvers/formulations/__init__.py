"""Each kernel SVM as quadratic programs for the dual loop, and its model read off their solution."""
