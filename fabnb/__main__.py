import sys

if sys.argv[1:2] == [
    "stage"
]:  # DVC starts dozens of these, so they skip the command line's imports.
    from fabnb._project.pipeline.client import run_stage

    sys.exit(run_stage(*sys.argv[2:]))

from fabnb._project.cli import main

main()
