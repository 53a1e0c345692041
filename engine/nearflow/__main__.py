import sys

from nearflow.cli.main import main

sys.exit(main())
