from fabnb.cli import main

main()
