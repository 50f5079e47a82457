"""Whole nets on OpenVINO. `test_rules.py` has each op."""

import numpy as np
import pytest
from cases import Case
from fresh import assert_close, normal
from onnx.inliner import inline_local_functions
from onnx_runs import all_nodes, on_openvino, on_reshaped_openvino, run_onnx

import nnwkit
from nnwkit import example
from nnwkit.converters.onnx import save_onnx

# Each of these was once wrong there.
CASES = ["2024-07/sac_sigmoid", "2024-07/sparse_adam", "2024-12/plr", "2024-12/sparse_sgd"]


@pytest.mark.parametrize("name", CASES)
def test_the_plain_export_matches_the_library(name):
    case = Case(name)
    proto = nnwkit.to_onnx(case.load(), "plain", **case.options)
    assert not proto.functions
    assert {node.domain for node in all_nodes(proto.graph.node)} == {""}
    assert proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "T"
    got = run_onnx(proto, case.steps, 5, on_openvino)["output"]
    case.assert_close(got, case.steps["output"])


@pytest.mark.parametrize(("name", "bars"), [("2024-07/sparse_adam", 1), ("2024-12/plr", None)])
def test_the_plain_export_matches_the_library_at_a_fixed_number_of_bars(name, bars):
    case = Case(name)
    proto = nnwkit.to_onnx(case.load(), "plain", **case.options)
    # Its fault shows only on some processors.
    assert "IsNaN" not in {node.op_type for node in all_nodes(proto.graph.node)}
    got = run_onnx(proto, case.steps, bars, on_reshaped_openvino)["output"]
    case.assert_close(got, case.steps["output"])


@pytest.mark.parametrize("target", [None, "plain", "mt5"])
def test_every_export_of_the_example_actor_is_right_as_its_calls_grow(target):
    model = nnwkit.load(example.FOLDER / "Act.nnw")
    shapes, _, run = on_openvino(inline_local_functions(nnwkit.to_onnx(model, target)))
    session = nnwkit.Session(model, device="numpy")
    state = np.zeros(shapes["state"], np.float32)
    for bars in [1, 1] if target == "mt5" else [1, 4, 60]:
        x, second = (normal(bars, shapes[name][1], seed=bars) for name in ("input", "second"))
        got, state = run({"input": x, "second": second, "state": state})
        assert_close(got, session.run(x, second))


def test_the_report_names_the_precision_to_ask_for(tmp_path):
    report = save_onnx(Case(CASES[0]).load(), tmp_path / "a.onnx", target="plain", positional=0)
    assert "INFERENCE_PRECISION_HINT" in str(report)
    assert report.files == [str(tmp_path / "a.onnx")]
