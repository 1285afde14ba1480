"""On Arm64 the hot loops are NEON code, and the dot-product instructions run only where the CPU has them."""

import ctypes
import platform
import re
import shutil
import subprocess

import pytest

from widemargin import native

OBJDUMP = shutil.which("aarch64-linux-gnu-objdump") or shutil.which("objdump")
pytestmark = pytest.mark.skipif(
    platform.machine() != "aarch64" or not OBJDUMP, reason="needs Linux on Arm64, and objdump"
)


@pytest.fixture(scope="module")
def functions():
    """The assembly of each function, by name."""
    command = [OBJDUMP, "--disassemble", "--demangle", "--no-show-raw-insn", native.core().__file__]
    parts = re.split(r"^[0-9a-f]+ <(.*)>:$", subprocess.check_output(command, text=True), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def innermost_loops(code):
    """The instructions from each backward branch's target to the branch, if no other branch is between."""
    for branch in re.finditer(r"([0-9a-f]+):\t(?:b\.\w+|cbn?z)\t(?:\w+, )?([0-9a-f]+) <", code):
        start = code.find(f" {branch[2]}:\t", 0, branch.start())
        if start >= 0 and not re.search(r"\t(b|b\.\w+|bl|ret)\b", body := code[start : branch.start()]):
            yield body


# The function, the vector instruction, and how many of them one turn of its loop has at least.
@pytest.mark.parametrize(
    ("function", "instruction", "least"),
    [
        (r"DenseRows<float, \w+::Reals.*multiply", r"fmla\tv\d+\.4s", 24),
        (r"DenseRows<double, .*multiply", r"fmla\tv\d+\.2d", 24),
        (r"DenseRows<.*Bytes<true>.*multiply", r"udot\tv\d+\.4s", 24),
        (r"DenseRows<.*Bytes<false>.*multiply", r"umull2?\tv\d+\.8h", 48),
        (r"DenseRows<.*Rounded<8, true.*block_in_runs", r"udot\tv\d+\.4s", 24),
        (r"DenseRows<.*IntegerPairs.*multiply", r"smull2?\tv\d+\.4s", 48),
        (r"SparseRows<float, \w+::Reals.*multiply", r"fmla\tv\d+\.4s", 8),
        (r"SparseRows<.*Bytes<true>.*multiply", r"udot\tv\d+\.4s", 8),
        (r"SparseRows<.*ShortIntegers.*multiply", r"mla\tv\d+\.8h", 8),
        (r"BitLayout::multiply", r"(eor|bsl|bit|bif)\tv\d+\.16b", 8),
        (r"Tiles<float>::sweep", r"fmla\tv\d+\.4s", 24),
        (r"Tiles<double>::sweep", r"fmla\tv\d+\.2d", 48),
        (r"Tiles<float>::fused", r"fmla\tv\d+\.4s", 24),
        (r"Smo<float>::run", r"fmla\tv\d+\.4s", 1),
    ],
)
def test_a_hot_loop_is_vector_code(functions, function, instruction, least):
    loops = [
        loop
        for name, code in functions.items()
        if re.search(function, name)
        for loop in innermost_loops(code)
    ]
    assert max((len(re.findall(instruction, loop)) for loop in loops), default=0) >= least


def test_dot_product_instructions_are_only_in_the_code_that_is_chosen_for_them(functions):
    users = [name for name, code in functions.items() if re.search(r"\t[us]dot\t", code)]
    assert users
    assert [name for name in users if not re.search("Bytes<true|Rounded<8, true", name)] == []


def test_dot_products_are_chosen_if_the_system_reports_them():
    at_hwcap, hwcap_asimddp = 16, 1 << 20
    assert bool(ctypes.CDLL(None).getauxval(at_hwcap) & hwcap_asimddp) == native.core().HAS_DOT_PRODUCTS
