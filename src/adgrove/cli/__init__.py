"""The commands: arguments in, tables for people out. Heavy modules are imported late."""
