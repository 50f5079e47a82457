"""ONNX Runtime and OpenVINO on our export, each in its fastest form that gives the right result."""

import os
import sys
from functools import partial

import numpy as np
from onnx.inliner import inline_local_functions

import nnwkit
from nnwkit.run import benchmarking
from nnwkit.run.benchmarking import Contender

# Both report to their makers unless told not to. OpenVINO does without this module.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

TOLERANCE = 2e-3  # of the median bar's largest value
CHECKED = 16  # bars; a net with feedback amplifies rounding over longer runs


def openvino(model, bars=None, **options):
    """With `bars`, for calls of exactly so many."""
    import openvino

    export = inline_local_functions(nnwkit.to_onnx(model, **options))
    core = openvino.Core()
    # It would take bfloat16 where the processor has it, which is good to three digits.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    graph = core.read_model(export.SerializeToString())
    if bars:
        rows = [x for x in graph.inputs if x.any_name != "state"]
        graph.reshape({x.any_name: [bars, x.partial_shape[1].get_length()] for x in rows})
    compiled = core.compile_model(graph, "CPU", settings)
    request = compiled.create_infer_request()
    shapes = {x.any_name: x.partial_shape for x in compiled.inputs}
    state = {}

    def reset():
        if "state" in shapes:
            state["state"] = np.zeros(shapes["state"].to_shape(), np.float32)

    def run(feeds):
        results = request.infer(feeds | state, share_inputs=True, share_outputs=True)
        if state:
            state["state"] = results["next_state"].copy()
        return results["output"].copy()

    return Contender(reset, run)


# Each also runs the plain export, and counts at the faster of the two.
PEERS = {
    "ort": benchmarking.onnx_runtime,
    "ort plain": partial(benchmarking.onnx_runtime, target="plain"),
    "openvino": openvino,
    "openvino plain": partial(openvino, target="plain"),
}


def checked(label, make, feeds, reference):
    """What `make` gives; or None, and a word on stderr, if that fails on `feeds` or is wrong."""
    try:
        contender = make()
        _, result = contender.timed(feeds)
    except Exception as error:
        problem = " ".join(str(error).split())[-200:]
    else:
        if benchmarking.difference(result, reference) <= TOLERANCE:
            return contender
        problem = "its result is wrong"
    print(f"no {label}: {problem}", file=sys.stderr)
    return None
