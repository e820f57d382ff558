"""Elements and chunks: their structure, types, sizes and ownership."""
