"""What the `feedline` command does: inspecting, verifying, converting and sizing files."""
