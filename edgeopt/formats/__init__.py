"""One reader or writer for each file format. No format imports another."""
