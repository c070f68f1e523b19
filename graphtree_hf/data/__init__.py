"""Read documents and labels from files, directories and the Hub."""
