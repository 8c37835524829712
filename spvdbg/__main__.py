import sys

from spvdbg.cli.main import main

sys.exit(main())
