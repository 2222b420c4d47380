"""The tools that read a folder, and the rules for what they may show."""
