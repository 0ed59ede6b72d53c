"""A job says how data is read, what is trained and measured, and how results are shown."""
