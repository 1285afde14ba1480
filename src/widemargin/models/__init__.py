"""The fitted `Model`: its functions, its decision rule and its calibration. Free of scikit-learn. Private."""
