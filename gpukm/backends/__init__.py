"""The backends. `seam.py` says what they do, and `gpukm.selection` chooses one."""
