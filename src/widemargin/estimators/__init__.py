"""The scikit-learn classes. Import them from ``widemargin``: this layout is private."""
