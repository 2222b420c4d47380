"""research: a cited answer from what a retriever returns."""
