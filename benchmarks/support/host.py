"""How fast the machine was during a benchmark. On a shared host, that decides every time."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

import psutil

from benchmarks.measures import Measure

NOTABLE_STEAL = 5  # percent
# It takes about a hundredth of a core, and ends with its input.
_SAMPLER = """
import select, sys, time
while True:
    began = time.process_time()
    sum(i * i for i in range(50_000))
    print((time.process_time() - began) * 20_000)
    if select.select([sys.stdin], [], [], 1)[0]:
        break
"""


def watched(measures: Iterator[Measure]) -> Iterator[Measure]:
    """The measures, and then the host's."""
    psutil.cpu_times_percent()
    with subprocess.Popen(
        [sys.executable, "-c", _SAMPLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as sampler:
        yield from measures
        paces = [float(line) for line in sampler.communicate()[0].split()]
    yield Measure("the host's pace", statistics.mean(paces), "ms", note=f"at best {min(paces):.0f}")
    if (stolen := getattr(psutil.cpu_times_percent(), "steal", 0)) >= NOTABLE_STEAL:
        note = "by other guests of the host, so times here are too long"
        yield Measure("processor time stolen", stolen, "%", note=note)
