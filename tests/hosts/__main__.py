"""python -m tests.hosts NAME [clean]. Each program prints its result."""

import sys

from tests.hosts import ordinary, unusual

program = (vars(ordinary) | vars(unusual))[sys.argv[1]]
print(f"{program().sum():.9g}")
