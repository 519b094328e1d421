"""The HTML report, and the sentences in which it states what was found."""
