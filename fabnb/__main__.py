import sys

from fabnb.errors import InputError

if sys.argv[1:2] != ["stage"]:
    from fabnb._project.cli import main

    main()
else:  # DVC starts dozens of stages, so they skip the command line's imports.
    from fabnb._project.pipeline.client import run_stage

    try:
        run_stage(*sys.argv[2:])
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
