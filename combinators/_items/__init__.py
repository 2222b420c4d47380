"""Reading what a combinator is given as a list, and cutting that into runs."""
