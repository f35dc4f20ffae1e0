"""The steps that `Market` takes a request through: the filters, and the sale of each slot."""
