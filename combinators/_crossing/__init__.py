"""What crosses between processes: values as JSON, and the user's code by name."""
