"""Each op's export against the NumPy back end, on sound values and on NaN and infinities."""

import numpy as np
import onnx
import pytest
from fresh import normal
from onnx_runs import (
    OLD_PYTHON,
    on_onnx_runtime,
    on_openvino,
    on_reshaped_openvino,
    run_on_old_runtime,
    run_onnx,
)

from nnwkit.converters.onnx import export_graph
from nnwkit.runtime.backends.reference import NumpyBackend
from nnwkit.runtime.ir import ops
from nnwkit.runtime.ir.tensor import Guard, State, bar_input, concat, constant, matmul
from nnwkit.runtime.lowering.graph import Graph

SIZE = 240
BOTH = (on_onnx_runtime, on_openvino)
ALL = (*BOTH, on_reshaped_openvino)


def carried(activation):
    return lambda rows: ops.accumulate(lambda y, x: activation(ops.nan_to(y + x)), rows)


def projected(rows, width=5, guard=Guard.NAN_BLOCKS):
    return matmul(rows, normal(rows.shape[-1], width), normal(1, width, seed=1), guard)


def sparse(rows, k):
    return ops.where(rows > ops.kth_largest(rows, k), ops.exp(rows / rows.max(keepdims=True)), 0)


FORMULAS = {
    **{
        f"{guard.name} over {depth}": lambda x, guard=guard, depth=depth: projected(
            x.reshape(-1, depth), guard=guard
        )
        for guard in Guard
        for depth in (3, 8, 10)
    },
    "guarded stack": lambda x: matmul(
        x.reshape(2, 20, 6), x.reshape(2, 6, 20), guard=Guard.FINITE_BLOCKS
    ),
    "fixed left factor": lambda x: matmul(normal(3, 12), x.reshape(12, 20), guard=Guard.NAN_BLOCKS),
    "block diagonal": lambda x: matmul(x.reshape(60, 1, 4), normal(60, 4, 3), normal(60, 1, 3)),
    "dot products": lambda x: x.reshape(30, 1, 8) @ x[::-1].reshape(30, 8, 1),
    "outer products": lambda x: x.reshape(30, 8, 1) @ x.reshape(30, 1, 8),
    "short broadcast": lambda x: x.reshape(120, 1, 2) - normal(120, 3, 2),
    "row maximum": lambda x: x.reshape(12, 20).max(),
    "column minimum": lambda x: x.reshape(12, 20).min(0),
    "maximum": lambda x: ops.maximum(x, x[::-1]),
    "clip": lambda x: ops.tanh(ops.clip(x, -1, 0.5)),
    "softmax under a mask": lambda x: ops.softmax(
        ops.where(np.tri(12, 20), ops.finite_or(x.reshape(12, 20)), -np.inf)
    ),
    "blend": lambda x: ops.where(x < 0, ops.exp(ops.minimum(x, 0)) - 1, x),
    "floored divisor": lambda x: 1 / ops.where(x > 1, x, 1) + 1 / ops.where(x > 0, x, 1),
    "hidden logarithm": lambda x: ops.where(x > 0, ops.log(x), 0),
    "number as condition": lambda x: ops.where(ops.floor(x), 2, x),
    "roots of tiny numbers": lambda x: ops.sqrt(abs(x) * 1e-40) * 1e20,
    "roots of huge numbers": lambda x: 1e18 / ops.sqrt(x * x * 1e38 + 1e36),
    "floor of huge numbers": lambda x: ops.floor(x * 1e12),
    "logic": lambda x: (1 - (x > 0)) * (x > -1) + ops.maximum(x > 1, x < -1),
    "windows": lambda x: ops.windows(x.reshape(4, 60), 20, 5, 3),
    "runs": lambda x: ops.windows(x, 9, 32, 24),
    "take on a first axis": lambda x: x.reshape(12, 20).take([[3, 1], [12, 3]], axis=0),
    "permute": lambda x: x.reshape(2, 1, 6, 20).permute(3, 1, 0, 2),
    "concat": lambda x: concat([x.reshape(12, 20), normal(12, 1), constant(0).broadcast(12, 2)]),
    "pick": lambda x: ops.pick(x.reshape(12, 20), ops.floor(x[:24].reshape(12, 2) * 9)),
    "pick from a table": lambda x: ops.pick(constant(normal(7)), ops.floor(x * 4)),
    "pick rows": lambda x: ops.pick_rows(x.reshape(4, 12, 5), x[:12].reshape(4, 3) * 9),
    "pick rows of tables": lambda x: ops.pick_rows(constant(normal(4, 6, 5)), x.reshape(4, -1) * 4),
    "pick fixed rows": lambda x: ops.pick_rows(x.reshape(48, 5), constant([3, 47, 3, 48])),
    "scatter": lambda x: ops.scatter(x.reshape(12, 20), x[::-1].reshape(12, 20) * 4, 5),
    "top k": lambda x: concat(ops.top_k(ops.floor(x * 2).reshape(12, 20), 7)),
    "ranks": lambda x: ops.ranks(ops.floor(x * 2).reshape(12, 20)),
    **{
        f"rank {k} of {length}": lambda x, k=k, length=length: ops.kth_largest(
            ops.floor(x * 3).reshape(-1, length), k
        )
        for k, length in [(1, 2), (2, 5), (7, 20), (19, 20), (24, 48), (30, 60)]
    },
    "sparse softmax": lambda x: projected(sparse(x.reshape(60, 4), 3)),
    "cumsum": lambda x: ops.cumsum(x.reshape(30, 8)) + ops.cumsum(x.reshape(30, 8), axis=0),
    **{
        f"carried {name} over {length}": lambda x, step=step, length=length: projected(
            carried(step)(projected(x.reshape(-1, 6), length, Guard.NONE))
        )
        for name, step in [("leak", ops.leaky_relu), ("tanh", ops.tanh), ("sigmoid", ops.sigmoid)]
        for length in (3, 20, 130)
    },
    "carried down columns": lambda x: ops.accumulate(
        lambda y, a, b: ops.tanh(y * a + b), x.reshape(4, 6, 10), constant(normal(6, 10)), axis=1
    ),
    "maximum of masked rows": lambda x: ops.where(x > 1, x, -np.inf).reshape(60, 4).max(),
    "exponentials near overflow": lambda x: ops.finite_or(ops.exp(ops.floor(x * 9) / 8 + 88), -1),
    "carried conditions": lambda x: ops.accumulate(
        lambda y, flag, term: ops.where(flag, term, y),
        ops.floor(x).reshape(40, 6),
        x.reshape(40, 6),
    ),
    "constant": lambda x: constant(normal(3)),
}


def graph_of(formula):
    x = bar_input("input", SIZE)
    return Graph(inputs={"input": x}, layers=[formula(x).flatten()])


def assert_agrees(got, graph, rows, tolerance=2e-5, name=""):
    program = NumpyBackend().compile([graph.layers[-1]], graph.stateful)
    (want,) = program.run({"input": rows[None]}, graph.saved_state())
    want = np.broadcast_to(want, (1, len(rows), want.shape[-1]))[0]
    scale = np.abs(np.nan_to_num(want, posinf=0, neginf=0)).max(axis=1, keepdims=True) + 1e-6
    np.testing.assert_allclose(got / scale, want / scale, rtol=0, atol=tolerance, err_msg=name)


def assert_export_agrees(
    graph, rows, target, bars_per_call=None, tolerance=2e-5, runtimes=(on_onnx_runtime,)
):
    proto = export_graph(graph, [None], target=target).model()
    onnx.checker.check_model(proto, full_check=True)
    for runtime in runtimes:
        got = run_onnx(proto, {"input": rows}, bars_per_call, runtime)["output"]
        assert_agrees(got, graph, rows, tolerance, runtime.__name__)


def ending_unsound(bars):
    """Rows of which the last two hold NaN and infinities."""
    rows = normal(bars, SIZE)
    for column, value in enumerate([np.nan, np.inf, -np.inf] * 4):
        rows[-1 - column % 2, column * 13] = value
    return rows


@pytest.mark.parametrize(("target", "bars"), [(None, 227), ("mt5", 4)])
@pytest.mark.parametrize("name", FORMULAS)
def test_formula_matches_numpy(name, target, bars):
    assert_export_agrees(graph_of(FORMULAS[name]), ending_unsound(bars), target, bars_per_call=225)


# OpenVINO joins this one's factors, and so rounds its subnormal numbers less than NumPy does.
@pytest.mark.parametrize("name", [name for name in FORMULAS if name != "roots of tiny numbers"])
def test_plain_formula_matches_numpy_on_both_runtimes(name):
    assert_export_agrees(graph_of(FORMULAS[name]), ending_unsound(227), "plain", 225, runtimes=BOTH)


@pytest.mark.parametrize("formula", [ops.exp, ops.sigmoid, lambda x: ops.maximum(x * 1e20, x)])
def test_a_value_outlives_its_test_for_nan_at_a_fixed_number_of_bars(formula):
    graph = graph_of(lambda x: formula(x * x[::-1]))  # the product is fused with the test
    assert_export_agrees(graph, normal(2, SIZE), "plain", runtimes=[on_reshaped_openvino])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: projected(ops.tanh(projected(x[None], 8, Guard.NONE)), SIZE, Guard.NONE) - x,
        lambda x: (x.reshape(4, 60)[:, :2] @ constant(normal(2, 1)) + 3).take([1, 0], axis=0),
        lambda x: (
            (
                x[8:12] + (x[:2].reshape(1, 2) @ x[4:12].reshape(2, 4)).flatten() + x[:4] * x[4:8]
            ).reshape(1, 4)
            @ x[:8].reshape(4, 2)
        ),
    ],
    ids=["residual", "number as bias", "two sums"],
)
def test_small_products_compile_for_a_fixed_number_of_bars(formula):
    graph = graph_of(formula)
    assert_export_agrees(graph, normal(8, SIZE), "plain", runtimes=[on_reshaped_openvino])


@pytest.mark.skipif(not OLD_PYTHON, reason="NNWKIT_OLD_ORT_PYTHON is not set")
def test_formulas_match_numpy_on_an_old_runtime(tmp_path):
    graphs, feeds = [*map(graph_of, FORMULAS.values())], {"input": ending_unsound(4)}
    jobs = [(export_graph(graph, [None], target="mt5").model(), feeds) for graph in graphs]
    for name, graph, got in zip(FORMULAS, graphs, run_on_old_runtime(jobs, tmp_path), strict=True):
        assert_agrees(got, graph, feeds["input"], name=name)


def test_sigmoid_keeps_its_digits_in_the_tail():
    rows = np.linspace(-40, -12, 8, dtype=np.float32)[:, None] + normal(8, SIZE)
    graph = graph_of(lambda x: ops.sigmoid(x) * 1e20)
    assert_export_agrees(graph, rows, None, tolerance=1e-6)


def test_tanh_keeps_its_digits_near_zero():
    graph = graph_of(lambda x: ops.tanh(x) * 1e20)
    assert_export_agrees(graph, normal(4, SIZE) * np.float32(1e-9), None, tolerance=1e-6)


@pytest.mark.parametrize("wave", [ops.sin, ops.cos])
def test_phases_in_the_millions(wave):
    graph = graph_of(lambda x: wave(x / 3600 * 6.283))
    assert_export_agrees(graph, normal(4, SIZE) * np.float32(2e9), None, tolerance=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: ops.sin(x / 3600 * 6.283),
        lambda x: ops.cos((x * 0.3 + 7) * normal(SIZE) / x[::-1] * 1e7),
        lambda x: ops.floor(ops.floor(x * 1e-7) * 41 / 41),
        lambda x: ops.floor(x / abs(x)),
    ],
)
def test_the_plain_export_keeps_a_last_digit_that_decides(formula):
    rows = normal(4, SIZE) * np.float32(2e9)
    assert_export_agrees(graph_of(formula), rows, "plain", tolerance=1e-6, runtimes=ALL)


def stateful_graph():
    """Two carries that feed each other, one that follows them, one that nothing reads, a counter
    that reads no input, and a history of them all."""
    graph = graph_of(lambda x: x)
    x = graph.layers[0][:6]

    def state(rows, *shape):
        slot = State(graph.saved_state().size, rows, shape)
        graph.states[slot] = normal(rows, *shape, seed=len(graph.states))
        return slot

    def step(a, b, follower, unread, counter):
        mixed = ops.tanh(projected(a[None], 6).flatten() + ops.nan_to(x))
        return [
            ops.sigmoid(b) * mixed,
            a + mixed,
            (ops.nan_to(follower) + x + a) / 2,
            b,
            counter + 1,
        ]

    carries = ops.scan(step, [state(2, 6) for _ in range(5)])
    stack = ops.history(concat(carries), state(4, 30))
    graph.layers, graph.stateful = [stack.flatten()], [carries[0].inputs[0], stack]
    return graph


@pytest.mark.parametrize(
    ("target", "bars_per_call"), [(None, 1), (None, 2), (None, 7), ("plain", 7), ("mt5", 1)]
)
def test_state_carries_over_calls_of_any_length(target, bars_per_call):
    rows = normal(20, SIZE)
    rows[9, 2] = np.nan
    runtimes = BOTH if target else BOTH[:1]
    assert_export_agrees(stateful_graph(), rows, target, bars_per_call, runtimes=runtimes)


def test_a_carry_outlives_the_input_that_it_is_computed_from():
    graph = graph_of(lambda x: x)
    x, slot = graph.layers[0], State(0, 2, (6,))
    graph.states[slot] = normal(2, 6)
    (carry,) = ops.scan(lambda before: [x[:6] * before + x[6:12]], [slot])
    graph.layers, graph.stateful = [carry], [carry.inputs[0]]
    assert_export_agrees(graph, normal(5, SIZE), "plain", runtimes=BOTH)


@pytest.mark.parametrize("batch", [1000, 100_000, "varying"])
def test_a_running_mean_keeps_every_digit(batch):
    """Of a price that barely moves. The reciprocal of the batch would make it drift."""
    graph = graph_of(lambda x: x)
    x, slot = graph.layers[0], State(0, 2, (SIZE,))
    batch = ops.floor(x[:1]) + 999 if batch == "varying" else batch
    rows = 1.1 + normal(300, SIZE) / 1000
    graph.states[slot] = rows[:2]
    (mean,) = ops.scan(lambda mean: [(ops.finite_or(mean) * (batch - 1) + x) / batch], [slot])
    graph.layers, graph.stateful = [mean], [mean.inputs[0]]
    assert_export_agrees(graph, rows, "plain", tolerance=0, runtimes=ALL)


def test_a_value_that_nears_overflow_on_the_trial_bars_keeps_its_rule():
    graph = graph_of(lambda x: ops.finite_or(x * 1e30))
    proto = export_graph(graph, [None]).model()
    assert "If" not in {node.op_type for node in proto.graph.node}
    assert_export_agrees(graph, normal(4, SIZE) * np.float32(1e9), None)


@pytest.mark.parametrize("scale", [1e30, 3e38], ids=["huge", "infinite"])
def test_a_value_that_overflows_inside_a_loop_keeps_its_rule(scale):
    graph = graph_of(lambda x: x)
    x, slot = graph.layers[0], State(0, 2, (SIZE,))
    graph.states[slot] = normal(2, SIZE)
    (carry,) = ops.scan(lambda before: [ops.tanh(ops.finite_or((before + x) * scale))], [slot])
    graph.layers, graph.stateful = [carry], [carry.inputs[0]]
    proto = export_graph(graph, [None]).model()
    assert "If" not in {node.op_type for node in proto.graph.node}
    assert_export_agrees(graph, normal(4, SIZE), None)
