"""What is on disk and how it is read: datasets, feature tables, manifests and selections."""
