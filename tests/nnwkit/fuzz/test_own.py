"""The checks of nnwkit's own kernels, run in this process so that faults can be planted."""

import re
from importlib.resources import files
from random import Random

import numpy as np
import pytest

from nnwkit.fuzz.api import fuzz, list_kernels
from nnwkit.fuzz.choices import Choices, SkipError
from nnwkit.fuzz.own import networks, own_targets
from nnwkit.fuzz.own.graphs import DRAWERS
from nnwkit.kernels.devices import all_devices
from nnwkit.kernels.queue import Queue
from nnwkit.kernels.target import gpu_target
from nnwkit.runtime.ir import evaluation
from nnwkit.runtime.ir.autodiff import rules
from nnwkit.runtime.ir.tensor import Op

needs_opencl = pytest.mark.skipif(not all_devices(), reason="no OpenCL device")
pytestmark = pytest.mark.usefixtures("in_process")


def target(name, device="opencl"):
    return next(x for x in own_targets(device) if x.name == name)


def drawn(name, seed=0, **given):
    choices = Choices(given, Random(seed).randrange)
    target(name).draw(choices)
    return choices.case


def plant(monkeypatch, old, new):
    build = Queue.build
    monkeypatch.setattr(Queue, "build", lambda queue, text: build(queue, text.replace(old, new)))


def test_every_kernel_has_a_strategy():
    sources = files("nnwkit.kernels").joinpath("cl").iterdir()
    kernels = {x.name.removesuffix(".cl") for x in sources if "\nSTAGE {" in x.read_text("utf-8")}
    assert kernels == {name.partition("/")[0] for name in DRAWERS}
    assert DRAWERS.keys() <= list_kernels().keys()


@needs_opencl
@pytest.mark.parametrize(("name", "tuning"), [(x, t) for x in DRAWERS for t in DRAWERS[x][1]])
def test_a_strategy_reaches_its_kernel_under_each_tuning(name, tuning, monkeypatch):
    sources = []

    def stop_at(queue, source):
        sources.append(source)
        raise RuntimeError

    monkeypatch.setattr(Queue, "build", stop_at)
    marks = {
        "staged": "define STAGED 1",
        "shared": r"define SPLIT_K (?!1\n)",
        "tiled": r"(?s)define SPLIT_K (?!1\n).*define TILE_VECTORS (?!1\n)",
        "blocked": "int part = 0; part < \\d",
    }
    kernel, _, form = name.partition("/")

    def reaches(seed):
        sources.clear()
        target(name).examine(drawn(name, seed, tuning=tuning), 10)
        return any(
            re.search(rf"\b{kernel}_\d+ ?\(", source) and re.search(marks.get(form, ""), source)
            for source in sources
        )

    assert any(map(reaches, range(100)))


@needs_opencl
@pytest.mark.parametrize(
    ("old", "new", "checks"),
    [
        ("", "", []),
        ("bar < ALL_BARS", "bar <= ALL_BARS", ["stray-write"]),
        ("bar < ALL_BARS", "bar < ALL_BARS - 1", ["missing-write"]),
        ("return -x;", "return -x * 1.00001f;", ["reference"]),
    ],
)
def test_planted_faults_are_found(old, new, checks, monkeypatch):
    plant(monkeypatch, old, new)
    case = drawn("to_rows", bars=5, stacked=False, across="nothing", poison="a number", rows=2)
    assert [fault.check for fault in target("to_rows").examine(case, 10)] == checks


@needs_opencl
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("rank", "outer = item / VECTORS,", "outer = 0,"),
        ("scatter", "(V)(rows - 1)", "(V)(0)"),
        ("matmul/tiled", "barrier(CLK_LOCAL_MEM_FENCE); \\\n        shared[", "shared["),
    ],
)
def test_a_strategy_needs_all_of_its_kernel(name, old, new, monkeypatch):
    given = {"tuning": "gpu64", "backwards": True, "view0": "direct", "view1": "direct"}
    case = drawn(name, groups=2, rows=2, bars=2, k=1, then="nothing", weights="plain", **given)
    assert target(name).examine(case, 10) == []
    plant(monkeypatch, old, new)
    assert target(name).examine(case, 10)


@needs_opencl
def test_a_read_outside_an_operand_is_a_fault_though_its_value_is_dropped(monkeypatch):
    case = drawn("select", steps=7, groups=1, rows=2, bars=2, checks_indexes=True, view0="direct")
    assert target("select").examine(case, 10) == []
    plant(monkeypatch, "min(base + chain, STEPS - 1)", "base + chain < STEPS ? base + chain : -1")
    assert [fault.check for fault in target("select").examine(case, 10)] == ["bounds"]


@needs_opencl
def test_a_result_that_moves_with_a_later_bar_is_a_fault(monkeypatch):
    """The edit only rounds a sound bar's sum in another order, when a neighbour is not finite."""
    sizes = {"groups": 1, "rows": 2, "steps": 33, "columns": 5, "bars": 3, "many_bars": True}
    form = {"right": "weights", "weights": "plain", "guard": "NAN_BLOCKS", "then": "nothing"}
    case = drawn("matmul", tuning="cpu8", **sizes, **form)
    assert target("matmul").examine(case, 10) == []
    plant(monkeypatch, "plain * ZERO == ZERO ? plain : guarded", "guarded")
    assert [fault.check for fault in target("matmul").examine(case, 10)] == ["look-ahead"]


@needs_opencl
def test_a_gpu_is_not_given_a_cpus_tuning(monkeypatch):
    monkeypatch.setattr("nnwkit.kernels.target.target_for", lambda device: gpu_target(2))
    with pytest.raises(SkipError, match="never given"):
        target("rank").examine(drawn("rank", tuning="cpu8"), 10)


TANH_NET = {
    "revision": "2024-07",
    "train_mode": False,
    "bars": 3,
    "seed": 0,
    "layers": [{"type": "defNeuronBaseOCL", "count": 4, "activation": 0}] * 3,
}


@pytest.mark.parametrize("name", ["networks", "gradients"])
def test_a_wrong_op_shows_in_a_whole_network(name, device, monkeypatch):
    assert target(name, device).examine(TANH_NET, 10) == []
    monkeypatch.setitem(evaluation.UFUNCS, Op.TANH, lambda x: np.tanh(x * 1.01))
    assert [x.check for x in target(name, device).examine(TANH_NET, 10)] in (
        ["reference"],
        ["gradient"],
    )


def test_a_nan_gradient_is_a_fault(monkeypatch):
    monkeypatch.setitem(rules.RULES, Op.TANH, lambda y, g, i: g * np.nan)
    (fault,) = target("gradients", "numpy").examine(TANH_NET, 10)
    assert fault.check == "gradient"
    assert fault.detail.endswith("is nan")


def test_a_reader_that_changes_a_value_breaks_the_round_trip(monkeypatch):
    def careless(path, revision):
        model = load(path, revision)
        model.layers[0].output = np.full_like(model.layers[0].output, 7)
        return model

    load = networks.load
    assert target("files").examine(TANH_NET, 10) == []
    monkeypatch.setattr(networks, "load", careless)
    (fault,) = target("files").examine(TANH_NET, 10)
    assert fault.detail == "the file's bytes change by way of reading"


def test_without_a_device_kernels_are_listed_as_unchecked(tmp_path):
    report = fuzz(kernels=["select", "files"], device="numpy", seconds=0, folder=tmp_path)
    assert (report.checked, report.unchecked, report.findings) == (["files"], ["select"], [])
