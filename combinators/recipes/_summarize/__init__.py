"""summarize: any amount of text to an overview and cited points."""
