"""Running exports on ONNX Runtime and OpenVINO.

It needs nothing of nnwkit, so an old environment can run it.
As a script, it runs each FOLDER/X.onnx on the rows of X.npz, and writes X.npy. That is how
`run_on_old_runtime` uses it.
"""

import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime

OLD_PYTHON = os.environ.get("NNWKIT_OLD_ORT_PYTHON")


def on_onnx_runtime(model):
    """The inputs' shapes, with 1 or a name for the bars; the outputs' names; and a call."""
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    return shapes, [value.name for value in session.get_outputs()], partial(session.run, None)


def on_openvino(model, reshaped=False):
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports to its maker
    import openvino

    core = openvino.Core()
    shapes = {
        x.name: [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim]
        for x in model.graph.input
    }
    widths = {name: shape[1] for name, shape in shapes.items() if name != "state"}
    names = [x.name for x in model.graph.output]

    @cache
    def compiled(bars):
        graph = core.read_model(model.SerializeToString())
        if bars:
            graph.reshape({name: [bars, width] for name, width in widths.items()})
        return core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(feeds):
        results = compiled(len(feeds["input"]) if reshaped else None)(feeds)
        return [results[name] for name in names]

    return shapes, names, run


def on_reshaped_openvino(model):
    """Compiled for exactly the bars of each call, which makes it fuse other nodes."""
    return on_openvino(model, reshaped=True)


def run_onnx(model, feeds, bars_per_call=None, runtime=on_onnx_runtime):
    """All outputs by name, over the rows of `feeds`, with the state carried between calls."""
    shapes, names, run = runtime(model)
    state = {"state": np.zeros(shapes.pop("state"), np.float32)} if "state" in shapes else {}
    feeds = {name: np.asarray(feeds[name], np.float32) for name in shapes}
    bars = len(feeds["input"])
    step = 1 if shapes["input"][0] == 1 else bars_per_call or bars
    calls = []
    for start in range(0, bars, step):
        rows = {name: values[start : start + step] for name, values in feeds.items()}
        calls.append(dict(zip(names, run(rows | state), strict=True)))
        state = {"state": calls[-1].pop("next_state")} if state else {}
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def all_nodes(nodes):
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def run_on_old_runtime(jobs, folder):
    """The output of each (model, feeds), from the ONNX Runtime that `OLD_PYTHON` has."""
    for index, (model, feeds) in enumerate(jobs):
        (folder / f"{index}.onnx").write_bytes(model.SerializeToString())
        np.savez(folder / f"{index}.npz", **feeds)
    subprocess.run([OLD_PYTHON, "-I", __file__, folder], check=True)
    return [np.load(folder / f"{index}.npy") for index in range(len(jobs))]


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    for path in Path(sys.argv[1]).glob("*.onnx"):
        results = run_onnx(path, np.load(path.with_suffix(".npz")))
        np.save(path.with_suffix(".npy"), results["output"])
