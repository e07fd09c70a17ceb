"""PostgreSQL: the private server, connections, the schema, the ledger and the bulk writer."""
