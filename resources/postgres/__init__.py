"""PostgreSQL itself: connections, locks, migrations, partitions and COPY. Our tables are in `store`."""
