"""File formats. Nothing here knows of stages or threads."""
