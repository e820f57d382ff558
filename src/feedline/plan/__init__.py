"""What is done to a recipe before it runs: rewrites, warnings and the checkpoint signature."""
