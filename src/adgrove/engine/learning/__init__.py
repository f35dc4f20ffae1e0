"""How a policy learns: the rows that it keeps and forgets, and when it fits them."""
