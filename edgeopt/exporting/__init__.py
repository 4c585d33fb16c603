"""The export pipeline and its verification."""
