"""From files to text, and from text to sentences and chunks."""
