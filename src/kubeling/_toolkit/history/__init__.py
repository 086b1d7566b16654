"""The history of an ApplySet: its revisions, and where they are stored."""
