"""Data files and model files."""

from typing import TYPE_CHECKING

from widemargin._lazy_names import lazy_names

if TYPE_CHECKING:
    from widemargin.io.data import read_data as read_data
    from widemargin.io.dataset import Dataset as Dataset
    from widemargin.io.idx import read_idx as read_idx
    from widemargin.io.liblinear.export import save_liblinear as save_liblinear
    from widemargin.io.libsvm.export import save_libsvm as save_libsvm
    from widemargin.io.model_file.calibrators import CalibratorInput as CalibratorInput
    from widemargin.io.onnx.export import register_skl2onnx as register_skl2onnx
    from widemargin.io.onnx.export import to_onnx as to_onnx
    from widemargin.io.preprocessing import Preprocessor as Preprocessor
    from widemargin.io.table_features import TableFeatures as TableFeatures

# Names load on first use, so that reading a file does not wait for scikit-learn or an extra.
_HOMES = {
    "CalibratorInput": "model_file.calibrators",
    "Dataset": "dataset",
    "Preprocessor": "preprocessing",
    "TableFeatures": "table_features",
    "read_data": "data",
    "read_idx": "idx",
    "save_liblinear": "liblinear.export",
    "register_skl2onnx": "onnx.export",
    "save_libsvm": "libsvm.export",
    "to_onnx": "onnx.export",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted(_HOMES)
