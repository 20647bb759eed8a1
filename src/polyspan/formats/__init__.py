"""Reading and writing documents. The module `table` lists the formats."""
