import sys

from issuary._cli.main import main

sys.exit(main())
