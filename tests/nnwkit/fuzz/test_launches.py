"""Launches in the short form: a user's, and ours for the kernels of 2026."""

import json
import re
from pathlib import Path
from random import Random

import pytest
from click.testing import CliRunner

import nnwkit
from nnwkit.cli import main
from nnwkit.fuzz.api import fuzz, list_kernels, replay
from nnwkit.fuzz.choices import Choices
from nnwkit.fuzz.library.contract import Settings
from nnwkit.fuzz.library.instrument import rewritings
from nnwkit.fuzz.library.launch_file import LaunchFile
from nnwkit.fuzz.library.source import Program, Source
from nnwkit.fuzz.library.target import LibraryKernel
from nnwkit.kernels.devices import all_devices

pytestmark = [
    pytest.mark.skipif(not all_devices(), reason="no OpenCL device"),
    pytest.mark.usefixtures("in_process"),
]

SOUND_2026 = Path(__file__).with_name("sound_2026.cl")
CENTRE = """
kernel void Centre(global const float *x, global float *y, global int *signs, float gain) {
    local float row[1024];
    const int width = get_local_size(0), own = get_local_id(0), at = get_global_id(1) * width + own;
    row[own] = x[at];
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0;
    for (int k = 0; k < width; k++) sum += row[k];
    y[at] = gain * (row[own] - sum / width);
    signs[at] = x[at] > 0;
}
"""
SHAPES = """launch("Centre", "x[rows, width], out y[rows, width], out signs[rows, width], gain",
       global_size="width, rows", local_size="width, 1", gain=(1, 0.3))
"""
REFERENCE = f"""@{SHAPES}def centre(x, gain):
    return gain * (x - x.mean(1, keepdims=True)), x > 0
"""


def files(tmp_path, source=CENTRE, launches=SHAPES):
    (tmp_path / "NeuroNet.cl").write_text(source)
    (tmp_path / "launches.py").write_text(launches, encoding="utf-16")  # as PowerShell saves it
    return tmp_path / "NeuroNet.cl", tmp_path / "launches.py"


def nnw_fuzz(*arguments):
    return CliRunner().invoke(main, ["fuzz", "--seconds", "0", *map(str, arguments)])


@pytest.mark.parametrize(
    ("old", "new", "check", "words"),
    [
        ("signs[at] =", "signs[at + 1] = signs[at] =", "stray-write", "writes signs[10]; its"),
        ("y[at] =", "((global float *)x)[at] = y[at] =", "stray-write", "changes x[0], an input"),
        ("signs[at] =", "if (at != 3) signs[at] =", "missing-write", "never writes signs[3]"),
        ("= x[at];", "= fmin(x[at], x[at + 1]);", "bounds", "reads x[10]; its length is 10"),
        ("= x[at];", "= x[at] + 0 * x[at - 1];", "bounds", "reads x[-1]"),
        ("y[at] =", "y[at] +=", "unwritten-read", "reads an output before writing it"),
        ("k < width", "k <= width", "unwritten-read", "local memory that nothing has written"),
        ("row[1024]", "row[4]", "bounds", "uses the local row[4]; its length is 4"),
        ("signs[at] = x[at] > 0", "signs[at] = 0, signs[at - own] = own", "race", "reverse order"),
    ],
)
def test_shapes_alone_show_a_fault(tmp_path, old, new, check, words):
    path, launches = files(tmp_path, CENTRE.replace(old, new))
    source = Source(path)
    program = Program(source.kernels[0], str(path), source.text)
    target = LibraryKernel(
        "Centre", "opencl", False, program, Settings(), LaunchFile.read(launches)
    )
    case = {"rows": 2, "width": 5, "gain": 1, "values": "plain", "seed": 0}
    assert any(x.check == check and words in x.detail for x in target.examine(case, 10))


def test_a_race_shows_where_local_memory_cannot_be_watched(tmp_path):
    # The rewriting moves local arrays to the kernel's start, above what this one's length needs.
    racy = CENTRE.replace("signs[at] = x[at] > 0", "signs[at] = 0, signs[at - own] = own")
    unmovable = racy.replace("local float row[1024]", "enum { MOST }; local float row[MOST + 1024]")
    source, launches = files(tmp_path, unmovable)
    report = fuzz(source, seconds=0, folder=tmp_path, launches=launches)
    assert "race" in [finding.check for finding in report.findings]


def test_a_reference_passes_a_sound_kernel_and_finds_the_least_size_that_fails(tmp_path):
    source, launches = files(tmp_path, launches=REFERENCE)
    assert fuzz(source, seconds=0, folder=tmp_path, launches=launches).passed
    files(tmp_path, CENTRE.replace("k < width", "k < min(width, 700)"), REFERENCE)
    (finding,) = fuzz(source, seconds=0, folder=tmp_path, launches=launches).findings
    assert finding.check == "reference"
    assert "width=701" in finding.detail
    assert replay(finding.replay).findings[0].detail == finding.detail


def test_an_unchecked_kernel_fails_the_run_and_gets_a_stub(tmp_path):
    source, launches = files(tmp_path)
    result = nnw_fuzz("--source", source, "--json")
    assert result.exit_code == 2
    assert "NeuroNet.cl: could not check Centre" in result.stderr
    stub = json.loads(result.stdout)["stubs"]["Centre"]
    assert '"x[?], out y[?], out signs[?], gain"' in stub
    files(tmp_path, launches=stub)
    assert list_kernels(source, launches) == {"Centre": False}
    filled = stub.replace("[?]", "[m, n]").replace("?, ?", "n, m", 1).replace("?, ?", "n, 1")
    files(tmp_path, launches=filled)
    assert list_kernels(source, launches) == {"Centre": True}


def test_a_known_kernel_with_an_added_parameter_fails_the_run(tmp_path):
    source, launches = files(
        tmp_path, f"{CENTRE}kernel void Transpose(global float *x, global float *y, int n) {{}}"
    )
    result = nnw_fuzz("--source", source, "--launches", launches)
    assert "Kernels checked: 1, with findings: 0" in result.stdout
    assert result.exit_code == 2
    assert "could not check Transpose" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x[rows, width]", "x[rows, widht]", "line 1: widht occurs only once. Did you mean width?"),
        ("gain=", "gian=", "nothing uses gian"),
        ("gain=(1, 0.3)", "gain=0.3", "gain must be a largest size"),
        ("x[rows, width],", "x[rows, width], rows,", "5 arguments, but the kernel takes x, y"),
        ("x[rows, width], out y", "out y[rows, width], x", "y where the kernel takes x"),
        ("out signs", "signs", "signs holds integers"),
        ("out y", "output y", "neither a formula nor a buffer"),
        ("x[rows, width]", "x[rows, x]", "x is stated in terms of itself"),
        ("x[rows, width]", "x[rows, width / 2]", "not a whole number"),
        ('"width, 1"', '"64, 1"', "does not divide global_size"),
        ("centre(x, gain)", "centre(x, gains)", "takes gains, which its launch lacks"),
        (", x > 0", "", "must return y, signs"),
        ("x > 0", "[1, 2]", "shape (2,) for signs"),
        ("x.mean(1,", "x.mean(7,", "line 4: AxisError"),
        ("def centre", "def def", "line 3: it is not Python"),
    ],
)
def test_a_slip_in_a_launch_gets_a_message(tmp_path, old, new, message):
    source, launches = files(tmp_path, launches=REFERENCE.replace(old, new))
    with pytest.raises(nnwkit.Error, match=rf"launches\.py, .*{re.escape(message)}"):
        fuzz(source, seconds=0, folder=tmp_path, launches=launches)


def test_the_manuals_launches_load(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/fuzzing.md").read_text("utf-8")
    examples = [x for x in re.findall(r"```python\n(.*?)```", manual, re.S) if "launch(" in x]
    (kernel,) = re.findall(r"```c\n(.*?)```", manual, re.S)
    assert examples
    for example in examples:
        source, launches = files(tmp_path, kernel, example)
        assert fuzz(source, seconds=0, folder=tmp_path, launches=launches).passed


def faults_2026(source, name, case, seed=0):
    """Of a small case, whose other choices are drawn."""
    program = Program(source.by_name[name], str(source.path), source.text)
    target = LibraryKernel(name, "opencl", False, program, Settings(), None)
    choices = Choices({"values": "plain"} | case, Random(seed).randrange)
    choices.room = 500
    target.draw(choices)
    return target.examine(choices.case, 60)


@pytest.fixture
def few_builds(monkeypatch):
    """To watch local memory takes a build for each kernel. To run backwards takes one for all."""
    monkeypatch.setattr("nnwkit.fuzz.library.device.rewritings", lambda *x: rewritings(*x)[-1:])


@pytest.mark.usefixtures("few_builds")
def test_the_kernels_of_2026_meet_their_launches():
    """`benchmarks/planted_faults.py` has their faults."""
    source = Source(SOUND_2026)
    for name in source.by_name:
        for seed in range(2):
            assert faults_2026(source, name, {}, seed) == [], name


@pytest.mark.parametrize(
    ("old", "new", "case", "words"),
    [
        ("y[from_y + at] =", "y[at] =", {"offset3": 1, "flags": False}, "y[0]"),
        ("CLEAR(at);", "", {"flags": True}, "status[0]"),
        ("CLEAR(at);", "status[at] = 0;", {"flags": False}, "changes status[0], an input"),
    ],
)
def test_an_offset_or_a_status_that_is_ignored_is_found(tmp_path, old, new, case, words):
    path, _ = files(tmp_path, Source(SOUND_2026).program("MatMult").replace(old, new))
    (fault,) = faults_2026(Source(path), "MatMult", case)
    assert words in fault.detail
