"""Further programs with loops, raced as in the suite "loops"."""

from tools.bench.kernel_workloads import LOOPS
from tools.bench.suites import loops

ENGINES, ISOLATED = loops.ENGINES, loops.ISOLATED
CASES = loops.cases_for(LOOPS)
