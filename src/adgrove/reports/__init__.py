"""Charts, and the pages that hold them. Nothing here needs a script or another host."""
