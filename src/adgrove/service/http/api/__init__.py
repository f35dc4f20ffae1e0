"""The routes of the API, with their handlers and bodies. The folder above carries requests."""
