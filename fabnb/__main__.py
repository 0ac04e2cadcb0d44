"""`python -m fabnb`, which is how DVC's stages call the command line."""

from fabnb._project.cli import main

main()
