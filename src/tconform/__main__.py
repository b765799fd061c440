import sys

from tconform.cli import main

sys.exit(main())
