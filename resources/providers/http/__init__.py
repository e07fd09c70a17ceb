"""What the network providers share: the HTTP client, its rate budget, and paging."""
