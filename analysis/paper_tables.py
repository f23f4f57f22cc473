"""Write a run's Tables 1 to 3, Figure 5 and report.html. This is `sassy report`, options included."""

import sys

from sassy_ray.cli import main

if __name__ == "__main__":
    sys.exit(main(["report", *sys.argv[1:]]))
