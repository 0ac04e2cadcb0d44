"""The saved-model file, and the migrations that open the files of earlier releases."""
