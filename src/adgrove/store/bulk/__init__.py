"""The catalog as a spreadsheet: reading one, planning its changes, making them, and writing one."""
