"""`make bench`: this product and its peers, on the same data in the same run."""
