"""Building form fields, and reading their values back."""
