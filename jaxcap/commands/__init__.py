"""One module for each verb. `run(arguments)` gives the exit status, and imports JAX only after parsing."""
