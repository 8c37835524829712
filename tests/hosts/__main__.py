"""python -m tests.hosts NAME [clean]. Each program prints its result."""

import sys

from tests.hosts import ordinary, unusual, with_images

program = (vars(ordinary) | vars(unusual) | vars(with_images) | with_images.FAULTY)[sys.argv[1]]
print(f"{program().sum():.9g}")
