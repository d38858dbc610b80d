"""Turns the samples of benches/peers into a table, on standard output, and a chart."""

import statistics
import sys
import xml.etree.ElementTree as xml
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    title: str
    unit: str
    peer: str | None
    # Of the peer's figure, or with no peer in the row's unit.
    target: float | None


ROWS: list[Row] = [
    Row("first-pod", "fresh host to the first Ready pod", "s", "kubeadm", 0.3),
    Row("first-ready", "of that, until the service is ready", "s", None, None),
    Row("first-pod-cpu", "CPU time that the host used for that", "s", "kubeadm", None),
    Row("first-pod-daemon-cpu", "of that, the daemon's and its helpers'", "s", None, None),
    Row("reboot", "power-on to a Service answering", "s", "kubeadm", 0.2),
    Row("apiserver-serves", "SIGKILL of the apiserver to serving", "s", "kubeadm", 0.55),
    Row("apiserver-spawned", "of that, until it is spawned again", "s", "kubeadm", None),
    Row("killed-apiserver", "SIGKILL of the apiserver to /readyz", "s", "kubeadm", None),
    Row("bad-flag", "bad apiserver flag to the failure", "s", "kubeadm", 0.005),
    Row("idle-memory", "idle anonymous memory", "MiB", "kubeadm", 0.8),
    Row("apiserver-memory", "of that, the apiserver's", "MiB", "kubeadm", None),
    Row("apiserver-live-heap", "its live heap, which Go lets double", "MiB", "kubeadm", None),
    Row("idle-cpu", "idle CPU", "% of a core", "kubeadm", 0.55),
    Row("throughput-1000", "API throughput, 1,000 objects", "requests/s", "kubeadm", 1),
    Row("p99-1000", "API p99, 1,000 objects", "ms", "kubeadm", 1),
    Row("throughput-10000", "API throughput, 10,000 objects", "requests/s", "kubeadm", 1),
    Row("p99-10000", "API p99, 10,000 objects", "ms", "kubeadm", 1),
    Row("many-pods", "50 pods to Ready", "s", "kubeadm", 0.7),
    Row("test-start", "test control plane", "s", "envtest", 0.45),
    Row("test-first-start", "the same, the first time ever", "s", "envtest", None),
    Row("test-pool", "test control plane, from the pool", "s", "envtest", 0.02),
    Row("daemon-memory", "the daemon's resident memory", "MiB", None, 25),
    Row("daemon-memory-100", "the same, with 52 pods and 100 log lines a second", "MiB", None, 25),
    Row("daemon-cpu", "the daemon's CPU", "% of a core", None, 0.2),
    Row("idle-lines", "the log meanwhile", "lines/s", None, None),
    Row("daemon-cpu-1", "its CPU with 52 pods and 1 more line a second", "% of a core", None, None),
    Row("daemon-cpu-10", "the same, with 10 lines a second", "% of a core", None, 0.2),
    Row("daemon-cpu-100", "the same, with 100 lines a second", "% of a core", None, None),
]


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:#.2g}"


def spread(values: list[float]) -> str:
    extent = f"{figure(min(values))} to {figure(max(values))}" if len(values) > 1 else "one run"
    return f"{figure(statistics.median(values))} ({extent})"


def cost(row: Row, ours: list[float], theirs: list[float]) -> float:
    """Lower is better in every row."""
    ratio = statistics.median(ours) / statistics.median(theirs)
    return 1 / ratio if row.unit == "requests/s" else ratio


def chart(bars: list[tuple[str, float, float]]) -> str:
    left, scale, step = 250, 380, 22
    width, height = left + scale + 130, step * (len(bars) + 2)
    svg = xml.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", style="font: 13px sans-serif")

    def box(x: float, y: float, wide: float, high: float, fill: str) -> None:
        xml.SubElement(svg, "rect", x=f"{x:.0f}", y=f"{y:.0f}", width=f"{wide:.0f}", height=f"{high:.0f}", fill=fill)

    def text(x: float, y: float, words: str, anchor: str = "start") -> None:
        xml.SubElement(svg, "text", {"text-anchor": anchor}, x=f"{x:.0f}", y=f"{y:.0f}").text = words

    box(0, 0, width, height, "white")
    text(left, 16, "localkube's cost (blue) against the peer's (grey); | is the target")
    for number, (title, ratio, target) in enumerate(bars):
        top = step * (number + 1) + 8
        box(left, top, scale, 15, "#ddd")
        box(left, top, max(1, scale * min(ratio, 1.15)), 15, "#27b")
        box(left + scale * target - 1, top - 2, 2, 19, "black")
        text(left - 8, top + 12, title, "end")
        text(width - 8, top + 12, figure(ratio), "end")
    xml.indent(svg)
    return xml.tostring(svg, encoding="unicode") + "\n"


def main(samples_file: Path, chart_file: Path) -> None:
    samples: dict[tuple[str | None, str], list[float]] = defaultdict(list)
    for line in samples_file.read_text().splitlines():
        who, measure, value = line.split("\t")
        samples[who, measure].append(float(value))
    bars: list[tuple[str, float, float]] = []
    print("| measure | localkube | peer | ratio | target |\n|---|---|---|---|---|")
    for row in ROWS:
        ours, theirs = samples["localkube", row.measure], samples[row.peer, row.measure]
        result = cost(row, ours, theirs) if row.peer else statistics.median(ours)
        peer = f"{row.peer} {spread(theirs)} | {figure(result)}" if row.peer else "|"
        verdict = f"{row.target}{'' if result <= row.target else ', **missed**'}" if row.target else ""
        print(f"| {row.title} ({row.unit}) | {spread(ours)} | {peer} | {verdict} |")
        bars += [(row.title, result, row.target)] if row.peer and row.target else []
    chart_file.write_text(chart(bars))


main(Path(sys.argv[1]), Path(sys.argv[2]))
