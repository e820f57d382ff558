"""What runs stages concurrently: the window, executors, budgets and the tuner."""
