"""What DVC's stages run.

`configure` comes first, and writes a record for each study and stage. DVC reruns a stage when its
record or its other inputs change, and the stage's command then runs one notebook (`run.py`).
"""
