"""Reports, statements and the catalog as a spreadsheet."""
