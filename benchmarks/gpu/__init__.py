"""What `make test-gpu` runs. Without a GPU, the same code runs on the CPU."""
