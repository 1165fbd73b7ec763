"""The `Task` protocol, and one package for each task, in which `task.py` is the place to start."""
