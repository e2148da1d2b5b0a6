"""Labels, prompt variants and their rendering."""
