"""The same NumPy-style functions on every engine: small calls, fused loops and matrix products."""

from tools.bench.engines import ENGINES as ENGINES
from tools.bench.engines import case_for
from tools.bench.workloads import WORKLOADS

CASES = {name: case_for(workload) for name, workload in WORKLOADS.items()}
