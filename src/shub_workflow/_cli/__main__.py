import sys

from shub_workflow._cli.main import main

sys.exit(main())
