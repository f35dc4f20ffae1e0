"""Work on a whole store: pruning, backups and moves."""
