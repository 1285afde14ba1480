"""Seeded mutations of data and model files. Each is read, and a model that loads is made to predict.

A mutant may be used or refused. It may not crash, and a refusal of the file itself must be a ValueError.
Under the sanitisers, it may not misread memory either.

    python tests/fuzz_files.py COUNT [FIRST_SEED]
"""

import hashlib
import json
import random
import re
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from samples import clusters
from scipy import sparse
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.images import Deskew, GradientHistograms
from widemargin.io import save_liblinear, save_libsvm
from widemargin.io.libsvm.text import parse_libsvm
from widemargin.kernels import Gaussian, Polynomial

X, y = clusters(30, 36)
X *= np.abs(X) > 1
TEXT = b"+1 qid:3 1:0.25 17: -3e-2 # note\n-1\r\n2.5 0:0x1.8p3 204:12345678.901234567890\n"
LISTS = b"1,30 1:0.25 17:-3e-2 # note\n 2:1\r\n4, 5,\n7 qid:1 0:1\n"
NUMBERS = [0, 1, -1, 2, 3, 7, 35, 37, 1000, 2**31 - 1, 2**31, -(2**63), 2**64, 0.5, 1e-320, 1e308]
WORDS = [
    b"",
    b",",
    b" ",
    b"\n",
    b":",
    b"#",
    b"\0",
    b"\xff",
    b"-",
    b".",
    b"e",
    b"0x",
    b"nan",
    b"inf",
    b"9" * 400,
]
DTYPES = ["<f2", "<f4", "<f8", "<i2", "<i4", "<i8", "<u8", "|i1", "|b1", "<U3"]


@cache
def seed_files():
    """The contents of some model files of ours, of LIBSVM's and of LIBLINEAR's."""
    csr = sparse.csr_array(X)
    both = [
        wm.SVC(probability=True, random_state=0).fit(X, y % 2),
        wm.NuSVC(kernel="poly").fit(csr, y),
        wm.SVR(kernel="linear").fit(X, y),
        wm.OneClassSVM(kernel="sigmoid").fit(csr),
    ]
    ours = [
        wm.SVC(probability=True, random_state=0).fit(X, y),
        wm.LinearSVC(probability=True).fit(X, y),
        wm.SVC(kernel=Gaussian(0.1) * Polynomial(2) + 1, multi_class="ovr").fit(csr, y),
        wm.SVC(kernel="linear").fit(csr, y),
        wm.LinearSVC().fit(csr, y).sparsify(),
        wm.Perceptron(kernel="rbf").fit(X, y),
        wm.LogisticClassifier().fit(X, y),
        make_pipeline(Deskew(), GradientHistograms(), wm.LinearSVC()).fit(X, y),
    ]
    linear = [
        wm.LinearSVC(multi_class="crammer_singer").fit(X, y),
        wm.LogisticClassifier().fit(X, y % 2),
        wm.LinearSVR(fit_intercept=False).fit(X, y),
        wm.OneClassSVM(kernel="linear").fit(X),
    ]
    with tempfile.TemporaryDirectory() as folder:

        def content(save, model):
            save(model, Path(folder, "model"))
            return Path(folder, "model").read_bytes()

        return {
            "model": [content(wm.save, each) for each in both + ours],
            "LIBSVM model": [content(save_libsvm, each) for each in both],
            "LIBLINEAR model": [content(save_liblinear, each) for each in linear],
        }


def mutated_text(rng, text):
    for _ in range(rng.randint(1, 2)):
        # A model's header is short, and so gets as many changes as its rows.
        part = text[: rng.choice([250, len(text)])]
        # One number for another most often leaves a file that is read to its end.
        numeric = rng.random() < 0.6
        words = list(re.finditer(rb"[-.\d]+|$" if numeric else rb"[^\s:]+|[\s:]|$", part))
        begin, end = rng.choice(words).span()
        new = (
            b"%r" % rng.choice(NUMBERS) if numeric else rng.choice([rng.choice(WORDS), rng.choice(words)[0]])
        )
        text = text[:begin] + new + (text[end:] if rng.random() < 0.95 else b"")
    return text


def mutated_array(rng, array):
    choice = rng.randrange(5) if array.size and array.ndim else 0
    if choice == 0:
        return array.astype(rng.choice(DTYPES))
    if choice == 1:
        axis = rng.randrange(array.ndim)
        size = rng.choice([0, 1, array.shape[axis] - 1, array.shape[axis] + 1, 3 * array.shape[axis]])
        return array.take(range(size), axis, mode="wrap")
    if choice == 2:
        return rng.choice([array.T, array.ravel(), array[None], array[..., None], array[::-1], array[0, ...]])
    array = array.copy()
    array.flat[rng.randrange(array.size)] = rng.choice([*NUMBERS, np.nan, np.inf])
    return array


def places(tree):
    """Each container in a JSON tree, with each of its keys."""
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(child, dict | list):
            yield from places(child)


def mutated_model(rng, content):
    """Its arrays and its tree are changed, and its checksum is made to match."""
    version, header, body = content.split(b"\n", 2)
    header, arrays, start = json.loads(header), [], 0
    for entry in header["arrays"]:
        flat = np.frombuffer(body, entry["dtype"], int(np.prod(entry["shape"])), start)
        arrays.append(flat.reshape(entry["shape"], order=entry["order"]))
        start += flat.nbytes
    for _ in range(rng.randint(1, 2)):
        if rng.random() < 0.6:
            k = rng.randrange(len(arrays))
            with suppress(ValueError, OverflowError):  # the type cannot hold the value
                arrays[k] = mutated_array(rng, arrays[k])
        else:
            (parent, key), (other, other_key) = rng.choices(list(places(header["model"])), k=2)
            copy = json.loads(json.dumps(other[other_key]))
            parent[key] = rng.choice([rng.choice(NUMBERS), rng.choice(NUMBERS), copy, copy, None, "", []])
    header["arrays"] = [{"dtype": array.dtype.str, "shape": array.shape, "order": "C"} for array in arrays]
    content = b"\n".join([version, json.dumps(header).encode(), b"".join(map(np.ndarray.tobytes, arrays))])
    return content + hashlib.sha256(content).digest()


def outcome(seed, path):
    """What becomes of one mutant: its kind, and "refused", "used" or "refused at prediction"."""
    rng, files = random.Random(seed), seed_files()
    kind = rng.choice(
        ["data", "multi-label data", "LIBSVM model", "LIBLINEAR model", "model", "model", "model"]
    )
    try:
        if kind.endswith("data"):
            text = mutated_text(rng, TEXT if kind == "data" else LISTS)
            parse_libsvm(text, "data", multilabel=None).X.check_format(full_check=True)
            return kind, "used"
        mutate = mutated_model if kind == "model" else mutated_text
        path.write_bytes(mutate(rng, rng.choice(files[kind])))
        model = wm.load(path)
    except ValueError:
        return kind, "refused"
    # More than 256 rows reach the linear models' native loop.
    queries = rng.choice([np.asarray, np.float32, sparse.csr_array])(np.tile(X, (rng.choice([1, 9]), 1)))
    # A file with a right checksum and wrong attributes was made by hand. Any exception refuses it.
    refusals = Exception if kind == "model" else ValueError
    try:
        for method in "predict", "predict_proba":
            if method == "predict" or hasattr(model, method):
                getattr(model, method)(queries)
    except refusals:
        return kind, "refused at prediction"
    return kind, "used"


def fuzz(seeds):
    """How many mutants came to each outcome."""
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            try:
                outcomes[outcome(seed, Path(folder, "mutant"))] += 1
            except Exception as error:
                error.add_note(f"To repeat: python tests/fuzz_files.py 1 {seed}")
                raise
    return outcomes


def announced(seeds):
    """A crash leaves its seed on the screen."""
    for seed in seeds:
        print(f"seed {seed}", end="\r", file=sys.stderr)
        yield seed


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    outcomes = fuzz(announced(range(first, first + int(sys.argv[1]))))
    for (kind, result), count in sorted(outcomes.items()):
        print(f"{count:8,} {kind}: {result}")
