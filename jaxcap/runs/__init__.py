"""Run folders and exports: writing them, opening them, and using the model that they hold."""
