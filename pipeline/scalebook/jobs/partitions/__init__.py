"""A folder in, a folder out: plan what each partition needs, then issue it whole."""
