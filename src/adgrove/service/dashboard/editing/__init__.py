"""Forms, and the pages that create, edit, pause and delete the items of the catalog."""
