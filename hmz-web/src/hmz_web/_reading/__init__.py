"""Reading records and repositories into the data that pages show."""
