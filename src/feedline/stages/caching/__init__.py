"""Where a cache keeps its elements. Loaded on first use."""
