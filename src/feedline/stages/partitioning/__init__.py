"""`partition`: the rewrite into shares, a partition's cursor in a worker, and the stage that takes them in turn."""
