"""Document matching: whether a phone photo and an office scan show the same sheet."""
