"""What `make docs` needs beside the pages under docs/."""
