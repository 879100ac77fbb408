"""One file for each case. Its run(settings) yields results, or raises Skipped."""
