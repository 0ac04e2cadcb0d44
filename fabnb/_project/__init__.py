"""The command line, the stage runner and the site builder."""
