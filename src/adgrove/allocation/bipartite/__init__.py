"""Online bipartite matching: the case of allocation where every bid and budget is 1."""
