from fuzz_files import fuzz


def test_mutated_files_are_used_or_refused():
    outcomes = fuzz(range(1500))
    for kind in "data", "multi-label data", "LIBSVM model", "LIBLINEAR model", "model":
        assert outcomes[kind, "used"] > 20
        assert outcomes[kind, "refused"] > 20
