"""The one place where files and folders are read, for the command and for `read`."""
