"""Every rule that decides a unit's fate. Nothing here reads or writes a file."""
