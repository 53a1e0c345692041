"""The screens that keep a tally over a row's words: gaps between codes, and differing bits."""
