"""Calls on a CPU, beside ONNX Runtime and OpenVINO. Prints a JSON line for each net and size.

python benchmarks/cpu.py CORPUS [CORPUS ...] --bars 1 1024
"""

import argparse
import json
import logging
from functools import partial
from pathlib import Path

import cpu_peers
import numpy as np
import zoo

import nnwkit
from nnwkit.run import benchmarking

CHUNKS = benchmarking.CHUNKS[2:]  # a peer's one bar a call is timed too, and is never its best


def forms(name, make, peer, feeds, bars):
    """What makes each form of a peer that is timed. `peer` takes any number of bars, or is None."""
    if bars == 1:
        if peer:
            yield "one bar", partial(peer.in_calls_of, 1)
        if "plain" not in name:  # the export for MetaTrader has fixed shapes
            yield "mt5", lambda: make(target="mt5").in_calls_of(1)
    elif peer:
        chunk = peer.best_chunk(feeds, CHUNKS)
        yield f"{chunk} bars", partial(peer.in_calls_of, chunk)
        if name.startswith("openvino") and bars % chunk == 0:
            yield f"fixed at {chunk} bars", lambda: make(chunk).in_calls_of(chunk)


def checker(net, session, feeds):
    """The check of a contender on `feeds`, against NumPy."""
    first = {name: rows[: cpu_peers.CHECKED] for name, rows in feeds.items()}
    session.reset()
    reference = session.run(first["input"], first.get("second"))
    return lambda label, make: cpu_peers.checked(f"{label} for {net.name}", make, feeds, reference)


def measure(net, args):
    session = nnwkit.Session(net.model, "numpy", **net.options)
    flops = zoo.flops_per_bar(session.graph)
    ours = benchmarking.ours(net.model, args.device, **net.options)
    makers = {name: partial(cpu_peers.PEERS[name], net.model, **net.options) for name in args.peers}
    checked = checker(net, session, net.feeds(cpu_peers.CHECKED))
    peers = {name: checked(name, make) for name, make in makers.items()}
    for asked in args.bars:
        bars = min(asked, max(64, int(args.gflop * 1e9 / flops) // 64 * 64))
        feeds = net.feeds(int(np.clip(1e9 // flops, 4, 50)) if bars == 1 else bars)
        checked = checker(net, session, feeds)
        contenders = {"nnwkit": checked("nnwkit", partial(ours.in_calls_of, bars))}
        assert contenders["nnwkit"], net.name
        for name, peer in peers.items():
            for form, make in forms(name, makers[name], peer, feeds, bars):
                label = f"{name} ({form})"
                if contender := checked(label, make):
                    contenders[label] = contender
        timings = benchmarking.race(contenders, feeds, args.seconds)
        times = {}
        for form, timing in timings.items():
            name = form.split()[0]
            times[name] = min(times.get(name, np.inf), float(f"{timing.microseconds_per_bar:.4g}"))
        row = {"net": net.name, "asked": asked, "bars": bars, "flops": flops, "us_per_bar": times}
        row["difference"] = float(f"{max(t.difference for t in timings.values()):.1g}")
        print(json.dumps(row), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, nargs="+")
    parser.add_argument("--nets", default="cpu", help="'cpu', 'others', or a regex")
    parser.add_argument("--bars", type=int, nargs="+", default=[1, 1024], help="in one call")
    parser.add_argument("--peers", nargs="*", default=cpu_peers.PEERS, choices=cpu_peers.PEERS)
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each timing")
    parser.add_argument("--gflop", type=float, default=20, help="heavier runs get fewer bars")
    args = parser.parse_args()
    logging.disable()
    for corpus in args.corpora:
        for net in zoo.nets(corpus, args.nets):
            measure(net, args)


if __name__ == "__main__":
    main()
