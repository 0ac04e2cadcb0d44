from fabnb._project.cli import main

main()
