"""The training engine, which compiles a network once for every fold, seed and transfer arm."""
