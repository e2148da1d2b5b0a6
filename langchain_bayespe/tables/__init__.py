"""Tables as people save them: bytes, then rows, then a header, then the columns that matter."""
